# More training for the whole of a small model in train.init_from. It makes a new token space.
base: decoder
train:
  steps: 3000
  crop_seconds: 2.56
  seed: 1
  freeze_encoder: false
  varied_rate: 0.25
  validate_every: 1000
optimizer:
  lr: 2.0e-4
  decay: [0.1, 1.0]
