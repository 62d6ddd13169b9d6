# The second phase of a live model in train.init_from: +decoder, at all of its rates.
base: decoder
train:
  steps: 6000
  batch_size: 64
  crop_seconds: 2.56
  varied_rate: 0.35
loss: {adversarial: 0.03}
teacher: {share: 0.5}
augment: {telephone: 0.08, noise: 0.08}
