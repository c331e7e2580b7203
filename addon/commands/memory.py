"""Memory settings for a process that is Dragoman's own. Inside another mitmproxy they are left alone."""

import ctypes
import gc
import sys


def tune_memory() -> None:
    """Call once, when start-up is over."""
    gc.freeze()  # what start-up made is not searched for cycles again and again
    gc.set_threshold(10_000)  # and one long history does not start a search by itself
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None
    if trim is None:
        return

    def give_back(phase: str, info: dict[str, int]) -> None:
        # Large bodies leave holes between what connections hold, and glibc keeps their pages until it is asked.
        if phase == "stop" and info["generation"] > 0:
            trim(0)

    gc.callbacks.append(give_back)
