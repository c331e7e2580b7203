"""Memory settings for a process that is Dragoman's own. Inside another mitmproxy they are left alone."""

import ctypes
import gc
import sys

# glibc's mallopt(3). Left alone, it moves ever larger blocks into heaps, one for each thread, which rarely shrink.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8
_MALLOC_OPTIONS = {_M_TRIM_THRESHOLD: 16 * 1024 * 1024, _M_MMAP_THRESHOLD: 4 * 1024 * 1024, _M_ARENA_MAX: 2}


def tune_memory() -> None:
    """Call once, when start-up is over."""
    gc.freeze()  # what start-up made is not searched for cycles again and again
    gc.set_threshold(10_000)  # and one long history does not start a search by itself
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "malloc_trim"):  # it is not glibc
        return
    for option, value in _MALLOC_OPTIONS.items():
        libc.mallopt(option, value)

    def give_back(phase: str, info: dict[str, int]) -> None:
        # Large bodies leave holes between what connections hold, and glibc keeps their pages until it is asked.
        if phase == "stop" and info["generation"] > 0:
            libc.malloc_trim(0)

    gc.callbacks.append(give_back)
