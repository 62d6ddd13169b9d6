# Finite scalar quantization in place of the learned codebook.
model:
  quantizer: {kind: fsq}
