# A natural-sounding decoder for the tokens of a small model in train.init_from.
model:
  head: source-filter
train:
  steps: 10000
  batch_size: 8
  crop_seconds: 1.28
  seed: 3
  freeze_encoder: true
  varied_rate: 0.15
  validate_every: 2000
  save_every: 250
optimizer:
  kind: adamw
  lr: 8.0e-4
  discriminator_lr: 8.0e-4
  betas: [0.8, 0.99]
  weight_decay: 0.01
  decay: [0.4, 1.0]
loss:
  adversarial: 0.025
  pitch: 0.05
  ctc: 0
discriminator:
  periods: []
  windows: []
  patches: [[512, 160], [128, 48]]
  share: 0.5
augment: {speed: 0.1, quiet: 0.05, telephone: 0.05, noise: 0.05}
