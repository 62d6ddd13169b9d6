# The whole GAN recipe, shrunk until it trains in seconds.
model:
  width: 32
  heads: 2
  hidden: 64
  dense_encoder: {layers: 1, window: 16}
  packed_encoder: {layers: 1, window: 16}
  packed_decoder: {layers: 1, window: 16}
  dense_decoder: {layers: 1, window: 16}
  quantizer: {bits: 8}
train:
  steps: 6
  batch_size: 4
  crop_seconds: 0.3
  precision: float32
  log_every: 1
  validate_every: 3
  save_every: 3
  valid_utterances: 3
optimizer: {lr: 1.0e-3, discriminator_lr: 1.0e-3, warmup_steps: 1}
discriminator:
  start_step: 2
  periods: [2, 3]
  period_channels: [4, 8]
  windows: [126, 542]
  window_channels: [4, 8]
