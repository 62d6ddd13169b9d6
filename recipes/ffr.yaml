# The fixed-rate twin: every second frame, 16 bits each, no keep-mask.
model:
  selection: fixed
  quantizer: {bits: 16}
