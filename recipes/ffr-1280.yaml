# The fixed-rate twin of vfr-ple-1280.
base: ffr
model: {hop: 50, n_fft: 200}
