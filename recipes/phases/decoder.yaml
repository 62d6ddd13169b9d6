# A better decoder for the tokens of a small model in train.init_from. docs/zoo.md has the trials.
train:
  steps: 1700
  seed: 3
  freeze_encoder: true
  synthesize: true
  validate_every: 250
optimizer:
  lr: 1.0e-3
  decay: [0.1, 1.0]
loss:
  teacher: 4
augment: {quiet: 0.08, telephone: 0.1, noise: 0.1}
