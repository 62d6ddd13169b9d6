# 80 tokens a second. The hop and window are inferred from the frame rate.
model: {hop: 50, n_fft: 200}
