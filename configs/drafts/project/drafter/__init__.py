"""The draft model of a speculative decoder, replayed on fixed captures."""

import atexit
import gc

# Most of a run this short is importing torch, and much of that is looking for garbage.
gc.disable()
atexit.register(gc.freeze)
