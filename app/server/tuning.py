"""Settings of the interpreter and the allocator, for a process that has finished starting."""

import ctypes
import gc
import sys

# How long the event loop waits for a worker thread to let go of the interpreter. Python's default is 5 ms.
_SWITCH_SECONDS = 0.0005
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. Left alone, both rise until freed replies are never given back.
_MALLOC_OPTIONS = {-1: 8_000_000, -3: 512_000}


def tune_process() -> None:
    # What start-up made is here to stay, so collections need not look at it again.
    gc.freeze()
    sys.setswitchinterval(_SWITCH_SECONDS)
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)
