"""Runs an iterator ahead of its consumer."""

from __future__ import annotations

import atexit
import queue
import threading
from collections.abc import Generator, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


def in_background(items: Iterator[T], ahead: int) -> Generator[T, None, None]:
    """Yields the items, which a thread makes. Its errors are raised here, and it ends when this generator does."""
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(ahead)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((True, item))
                if abandoned.is_set():
                    return
            ready.put((False, None))
        except BaseException as error:
            ready.put((False, error))
        finally:
            atexit.unregister(finish)

    def abandon() -> None:
        abandoned.set()
        # This makes room for the one item that the thread may still put.
        if ready.full():
            ready.get_nowait()

    def finish() -> None:
        """Python's exit would freeze the thread, perhaps with h5py's lock, and then wait for that lock."""
        abandon()
        thread.join()

    thread = threading.Thread(target=produce, name="batches", daemon=True)
    atexit.register(finish)
    thread.start()
    try:
        while True:
            is_item, value = ready.get()
            if not is_item:
                break
            yield value
        if value is not None:
            raise value
    finally:
        abandon()
