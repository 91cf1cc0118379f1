"""Makes the C library keep the memory that a batch frees, for the next batch."""

from __future__ import annotations

import ctypes
import mmap
import os
import platform

# glibc's options for mallopt -> our values.
_SETTINGS = {
    -1: -1,  # M_TRIM_THRESHOLD: give nothing back
    -2: 16 << 20,  # M_TOP_PAD: grow in large steps
    -4: 0,  # M_MMAP_MAX: large blocks come from the heap too
    -8: 1,  # M_ARENA_MAX: what one thread frees, any other can use
}
_HUGE_PAGE = 2 << 20
_LEAST_RESERVE = 1 << 30  # huge pages waste some 100 MB, which less would not pay for
_is_keeping = False


def keep_freed_memory() -> None:
    """By default, each large tensor is mapped anew, and faulted in page by page. A user's own settings win."""
    global _is_keeping
    is_tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.getenv("GLIBC_TUNABLES", "")
    if platform.libc_ver()[0] == "glibc" and not is_tuned:
        _is_keeping = True
        for option, value in _SETTINGS.items():
            ctypes.CDLL(None).mallopt(option, value)


def expect(size: int) -> None:
    """Grows the heap by so many bytes of huge pages, which are much quicker to fault in. None is touched yet."""
    if not _is_keeping or size < _LEAST_RESERVE:
        return
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    if block := libc.malloc(ctypes.c_size_t(size)):
        start = block + -block % _HUGE_PAGE
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(size - _HUGE_PAGE), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(block))
