# The fixed-rate twin of vfr-ple-live.
base: vfr-ple-live
model:
  selection: fixed
  quantizer: {bits: 16}
