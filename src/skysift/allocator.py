"""Settings of the C library's memory allocator."""

import ctypes
import platform
from functools import cache

# Parameter numbers of glibc's `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@cache
def retain_freed_memory() -> None:
    """Let each part reuse the memory that the previous part freed, up to 256 MB. By default glibc returns it to the
    operating system in between, and page faults then take a third of the run time."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
