# The boundary study's shared decoder: a merging codec's decoder, tuned on a mixture of cuts.
merging:
  model: mimi-merge
  selectors: [uniform, similarity, codecslime, ple, tadpc, atome, entropy-mass]
  rates: [3, 6.25, 8.33, 10]
model: {init: torch}
train:
  steps: 1000
  batch_size: 4
  mel_padding: constant
  log_every: 10
  validate_every: 250
  save_every: 100
  keep_checkpoints: 2
  valid_utterances: 24
optimizer: {lr: 1.0e-5, decay_vectors: false, warmup_steps: 0, warmup: linear, final_scale: 1}
discriminator: {design: normalized}
