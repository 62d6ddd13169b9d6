# 40 tokens a second. The hop and window are inferred from the frame rate.
model: {hop: 100, n_fft: 400}
