# More steps for a small model in train.init_from, on other crops. Change the seed for a third run.
train:
  steps: 3000
  seed: 1
optimizer:
  lr: 1.1e-3
  decay: [0.1, 1.0]
