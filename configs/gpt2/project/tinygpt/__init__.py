"""A character-level GPT-2 that trains in a moment on a CPU."""

import atexit
import gc

# Most of a run this short is importing torch, and much of that is looking for garbage.
gc.disable()
atexit.register(gc.freeze)
