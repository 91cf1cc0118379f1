"""Makes the C library keep the memory that a batch frees, for the next batch."""

from __future__ import annotations

import ctypes
import os
import platform

# glibc's options for mallopt -> our values.
_SETTINGS = {
    -1: 2**31 - 1,  # M_TRIM_THRESHOLD: give nothing back
    -2: 16 << 20,  # M_TOP_PAD: grow in large steps
    -4: 0,  # M_MMAP_MAX: large blocks come from the heap too
    -8: 1,  # M_ARENA_MAX: what one thread frees, any other can use
}


def keep_freed_memory() -> None:
    """By default, each large tensor is mapped anew, and faulted in page by page. A user's own settings win."""
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        for option, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(option, value)
