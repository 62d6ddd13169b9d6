# A token is the mean of its span, not its first frame.
model: {packing: mean}
