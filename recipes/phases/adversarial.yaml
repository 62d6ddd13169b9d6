# A late phase with the paper's discriminators, for a small model in train.init_from. Meant for a GPU.
model:
  head: source-filter
train:
  steps: 1000000
  batch_size: 64
  compile: false
  seed: 2
  save_every: 1000
optimizer:
  lr: 8.0e-4
  discriminator_lr: 4.0e-4
  decay: [0.1, 1.0]
loss:
  adversarial: 0.005
  feature_matching: 0.005
  pitch: 0.05
discriminator:
  design: paper
  periods: [2, 3, 5, 7, 11]
  windows: [78, 126, 206, 334, 542, 876, 1418, 2296]
