"""Less garbage collection at start and exit, for the many short processes of a shell recipe."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
