# The second phase of a live model in train.init_from: +decoder, at all of its rates.
base: decoder
train:
  steps: 40000
  batch_size: 6
  crop_seconds: 2.56
  varied_rate: 0.35
