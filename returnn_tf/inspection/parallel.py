"""Does a piece of pure Python work on a second core."""

from __future__ import annotations

import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def ahead_of_time(work: Callable[[], T]) -> Iterator[Callable[[], T]]:
    """Starts the work in a forked child, and yields a function that gives its result.

    If the child fails, or forking is not safe, that function does the work itself. So errors arise in the caller.
    """
    if not hasattr(os, "fork") or "tensorflow" in sys.modules or threading.active_count() > 1:
        yield work
        return
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pipe.write(pickle.dumps(work()))
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with open(reading, "rb") as pipe:
            yield lambda: pickle.loads(sent) if (sent := pipe.read()) else work()
    finally:
        os.waitpid(child, 0)
