"""Where the time of a pass over a dataset goes."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Times:
    """Data is the wait for a batch. Synchronisation is all talk between replicas, and the wait for the slowest."""

    def __init__(self) -> None:
        self.seconds = {"data": 0.0, "compute": 0.0, "synchronisation": 0.0}

    @contextmanager
    def of(self, kind: str) -> Iterator[None]:
        began = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[kind] += time.perf_counter() - began

    def __str__(self) -> str:
        whole = sum(self.seconds.values()) or 1
        return ", ".join(f"{kind} {seconds / whole:.0%}" for kind, seconds in self.seconds.items() if seconds)
