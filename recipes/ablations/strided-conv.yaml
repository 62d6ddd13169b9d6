# A strided convolution and its transpose replace selection and mask fill, at a fixed rate.
base: ffr
model: {packing: conv, unpacking: conv}
