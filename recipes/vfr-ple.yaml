# 800 bps: 50 tokens a second of 14 bits, and 100 bits of keep-mask.
base: base
