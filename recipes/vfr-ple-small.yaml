# The first phase at 800 bps; +decoder is the second. docs/zoo.md says why it differs from the paper.
model:
  stem: magnitude
  head: magnitude
  frame_hops: 1
  n_fft: 512
  hop: 160
  width: 256
  hidden: 512
  norm_eps: 1.0e-5
  dense_encoder: {layers: 2, window: 0, kernel: 7}
  packed_encoder: {layers: 3, window: 64, kernel: 5}
  packed_decoder: {layers: 4, window: 64, kernel: 5}
  dense_decoder: {layers: 3, window: 0, kernel: 7}
  quantizer: {kind: spherical, bits: 14, dim: 8}
  unpacking: mask+carry
  duration_embeddings: 12
  init: torch
train:
  steps: 6500
  batch_size: 16
  crop_seconds: 2.56
  compile: true
  mel_padding: constant
  varied_rate: 0.25
  validate_every: 1000
  save_every: 100
  valid_utterances: 24
optimizer:
  kind: muon
  lr: 2.0e-3
  betas: [0.9, 0.99]
  weight_decay: 0.05
  decay_vectors: false
  warmup_steps: 50
  warmup: linear
  decay: [0.3, 1.0]
  final_scale: 0.01
loss:
  mel: 0
  adversarial: 0
  feature_matching: 0
  compressed: 1
  loudness: 1.5
  log_band: 0.3
  envelope: 0.5
discriminator: {design: normalized}
augment: {speed: 0.12, equalizer_db: 2, gain_db: 5, quiet: 0.06, telephone: 0.04, noise: 0.06}
