# The fixed-rate twin of vfr-ple-small.
base: vfr-ple-small
model:
  selection: fixed
  quantizer: {bits: 16}
