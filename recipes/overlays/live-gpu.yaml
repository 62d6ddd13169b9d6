# The next design of the live twins, sized for a GPU; +live-gpu-decoder is its second phase.
# It starts from scratch, since the bundled weights have another encoder. See docs/live.md.
model:
  dense_encoder: {layers: 3, lookahead: 5}
  packed_encoder: {layers: 3}
  packing: keep
train:
  steps: 16000
  batch_size: 32
  full_rate: 0.25
optimizer: {weight_decay: 0.1, warmup_steps: 100}
loss: {ctc: 0.1, teacher: 0.2}
teacher: {model: openai/whisper-base, layers: 6, share: 0.25}
augment: {speed: 0.15, telephone: 0.1, noise: 0.1}
