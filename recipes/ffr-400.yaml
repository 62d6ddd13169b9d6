# The fixed-rate twin of vfr-ple-400.
base: ffr
model: {hop: 160, n_fft: 640}
