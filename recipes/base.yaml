# The paper's 800 bps recipe, under every other one. docs/training.md says which values are inferred.
model:
  n_fft: 320
  hop: 80
  width: 512
  heads: 4
  hidden: 1536
  dense_encoder: {layers: 6, window: 128}
  packed_encoder: {layers: 12, window: 128}
  packed_decoder: {layers: 12, window: 128}
  dense_decoder: {layers: 6, window: 128}
  quantizer: {kind: vq, bits: 14, dim: 8}
  selection: ple
  keep_ratio: 0.5
  init: paper
train:
  steps: 600000
  batch_size: 64
  crop_seconds: 4.0
  mel_padding: reflect
optimizer:
  kind: adamw
  lr: 1.0e-4
  discriminator_lr: 1.0e-4
  betas: [0.8, 0.9]
  weight_decay: 0.01
  decay_vectors: true
  clip_norm: 1.0
  warmup_steps: 1000
  warmup: quadratic
  decay: [0.00167, 0.835]  # Steps 1,000 to 501,000.
  final_scale: 0.1
loss: {mel: 15, adversarial: 1, feature_matching: 1, quantizer: 1}
discriminator:
  design: paper
  periods: [2, 3, 5, 7, 11]
  period_channels: [8, 32, 128, 256, 256]
  windows: [78, 126, 206, 334, 542, 876, 1418, 2296]
  window_channels: [8, 16, 32, 64, 128]
