# +live-decoder for a model of +live-gpu, as in vfr-ple-live+live-gpu+live-gpu-decoder.
base: live-decoder
train: {steps: 6000, batch_size: 64}
loss: {adversarial: 0.03}
teacher: {share: 0.5}
augment: {telephone: 0.08, noise: 0.08}
