import platform
import subprocess
import sys

import pytest

# 100 MB is freed, in holes between blocks that stay. It runs apart, as the settings are a whole process's.
FRAGMENT = """
import gc, os, sys
from dragoman.addon.commands.memory import tune_memory

def megabytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

if sys.argv[1] == "tuned":
    tune_memory()
before = megabytes()
blocks = [b"x" * 100_000 for _ in range(1050)]
kept = blocks[::-21]
del blocks
gc.collect(1)
print(megabytes() - before)
"""


def growth(mode):
    return float(subprocess.check_output([sys.executable, "-c", FRAGMENT, mode], timeout=30))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's heap is trimmed")
def test_holes_in_the_heap_go_back_to_the_system():
    assert growth("untuned") > 80
    assert growth("tuned") < 20
