# The fixed-rate twin of vfr-ple-640.
base: ffr
model: {hop: 100, n_fft: 400}
