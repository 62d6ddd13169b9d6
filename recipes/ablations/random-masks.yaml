# Train on random masks, so that any selector can be used at inference.
model: {selection: random}
