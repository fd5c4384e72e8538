"""Stop glibc from handing the LSTM's workspace back to the kernel after every step."""

import ctypes
import platform
import sys
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


@cache
def keep_freed_memory() -> bool:
    """The page faults that this avoids halve the speed of training on a CPU. It lasts for the process."""
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        return False
    mallopt = ctypes.CDLL(None).mallopt
    # Older glibc caps the threshold at 32 MB; there, turn mapping off instead.
    unmapped = mallopt(_M_MMAP_THRESHOLD, 1 << 30) or mallopt(_M_MMAP_MAX, 0)
    return bool(unmapped and mallopt(_M_TRIM_THRESHOLD, 2**31 - 1))
