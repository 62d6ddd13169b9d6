# A token is repeated over its span, in place of the mask vector.
model: {unpacking: repeat}
