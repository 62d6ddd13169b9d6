"""For the many short processes of a shell recipe, which spend a third of their time collecting."""

import atexit
import gc

gc.set_threshold(200_000)
atexit.register(gc.freeze)
