"""Whole numbers that follow from the number of input frames, such as the length of each axis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Lengths are piecewise linear in the number of frames, with small periods and thresholds. So two of them that agree
# for the first thousands of frames, and again for thousands far out, are taken as equal.
_SPAN = 4096
_FRAMES = np.concatenate([np.arange(_SPAN), 2**24 + np.arange(_SPAN)])

FUNCTIONS: dict[str, Callable[..., np.ndarray]] = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "negative", "maximum", "minimum")},
    **{name: getattr(np, name) for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")},
    "floordiv": lambda a, b: a // np.where(b, b, 1),
    "floormod": lambda a, b: a % np.where(b, b, 1),
    "where": np.where,
}


@dataclass(frozen=True, eq=False)
class Count:
    """Its values, to reason with, and the formula that gives them in the graph. Equal ones are one object."""

    table: np.ndarray
    function: str  # of FUNCTIONS, or "frames" or "constant"
    operands: tuple[Count, ...] = ()

    def __add__(self, other: Count | int) -> Count:
        return count("add", self, other)

    def __sub__(self, other: Count | int) -> Count:
        return count("subtract", self, other)

    def __mul__(self, other: int) -> Count:
        return count("multiply", self, other)

    def __floordiv__(self, other: int) -> Count:
        return count("floordiv", self, other)

    def __le__(self, other: Count) -> bool:
        """For any number of frames."""
        return bool((self.table <= other.table).all())

    @property
    def never_falls(self) -> bool:
        return bool((np.diff(self.table[1:]) >= 0).all())

    @property
    def bound(self) -> int | None:
        """The greatest value, or None if it grows for ever."""
        near, far = self.table[:_SPAN].max(), self.table[_SPAN:].max()
        return int(near) if far <= near else None

    def as_length(self) -> Count:
        """Never below 0, and 0 until the first frame has come."""
        return count("where", count("greater", FRAMES, 0), count("maximum", self, 0), 0)

    def in_steps(self, step: int) -> Count:
        """How many multiples of `step` lie below it."""
        return (self + (step - 1)) // step


_known: dict[bytes, Count] = {}


def _unique(new: Count) -> Count:
    return _known.setdefault(new.table.tobytes(), new)


def fixed(number: int) -> Count:
    return _unique(Count(np.full_like(_FRAMES, number), "constant"))


def count(function: str, *operands: Count | int) -> Count:
    counts = tuple(x if isinstance(x, Count) else fixed(x) for x in operands)
    return _unique(Count(FUNCTIONS[function](*(x.table for x in counts)), function, counts))


FRAMES = _unique(Count(_FRAMES, "frames"))
