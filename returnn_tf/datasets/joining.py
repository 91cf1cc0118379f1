"""Numbers the sequences of several sources as one."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


class Segments:
    """Sources of the given sizes, laid end to end."""

    def __init__(self, sizes: list[int]) -> None:
        self.starts = np.cumsum([0, *sizes])

    def __len__(self) -> int:
        return int(self.starts[-1])

    def split(self, indices: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For each source that is asked for: its number, the positions in `indices`, and its own indices."""
        sources = np.searchsorted(self.starts, indices, side="right") - 1
        for source in np.unique(sources).tolist():
            positions = np.flatnonzero(sources == source)
            yield source, positions, indices[positions] - self.starts[source]

    def gather(self, indices: np.ndarray, fetch: Callable[[int, np.ndarray], Any]) -> Any:
        """An item for each index, where `fetch(source, its indices)` gives those of one source."""
        if len(self.starts) == 2 and len(indices):
            return fetch(0, indices)
        items = [None] * len(indices)
        for source, positions, rows in self.split(indices):
            for position, item in zip(positions.tolist(), fetch(source, rows), strict=True):
                items[position] = item
        return items
