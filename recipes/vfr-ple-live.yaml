# The first phase of a codec that streams, at 400 bps. docs/live.md gives the reasons.
base: vfr-ple-small
model:
  n_fft: 480
  frame_hops: 2
  level_lookahead: 0
  head_lookahead: 1
  dense_encoder: {layers: 3, window: 0, kernel: 5, lookahead: 5}
  packed_encoder: {layers: 3, window: 0, kernel: 5, lookahead: 0}
  packed_decoder: {layers: 6, window: 0, kernel: 7, lookahead: 0}
  dense_decoder: {layers: 3, window: 0, kernel: 5, lookahead: 1}
  speller: {layers: 3, window: 0, kernel: 11}
  selection: ple-reset
  max_span: 6
  path: bands
  duration_embeddings: 6
train:
  steps: 16000
  batch_size: 32
  crop_seconds: 16.8
  initial_tau: 0.004
  varied_rate: 0.35
  varied_keep_ratios: [0.22, 1.0]
  full_rate: 0.25
optimizer: {weight_decay: 0.1, warmup_steps: 100}
loss: {ctc: 0.1, teacher: 0.2}
teacher: {model: openai/whisper-base, layers: 6, share: 0.25}
augment: {speed: 0.15, room: 0.08, babble: 0.04, telephone: 0.1, noise: 0.1}
