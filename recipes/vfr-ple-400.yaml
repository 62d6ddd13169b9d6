# 25 tokens a second. The hop and window are inferred from the frame rate.
model: {hop: 160, n_fft: 640}
