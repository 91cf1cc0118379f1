"""Dim: the identity of an axis, and arithmetic on it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Literal

from returnn_tf.errors import UserError

Kind = Literal["batch", "beam", "spatial", "feature"]

_MAX_NAME_LENGTH = 80
# Keys are numbered so that a Dim derived in many steps still compares in constant time.
_numbers: dict[Hashable, int] = {}


def _number(key: Hashable) -> int:
    return _numbers.setdefault(key, len(_numbers))


@dataclass(frozen=True, eq=False, repr=False)
class Dim:
    """An axis. Two Dims are one axis if they were made from the same key, or by the same arithmetic.

    A dynamic Dim has the size None. It only names its lengths: they are values of the graph.
    """

    number: int
    size: int | None
    name: str
    kind: Kind
    declared: bool = False  # made by a config, rather than by a layer or by arithmetic
    parent: Dim | None = None  # the dynamic Dim that arithmetic started from
    offset: tuple[Dim, int] | None = None  # this is that Dim plus so many
    parts: tuple[Dim, ...] = ()  # the axes that were joined to make this one

    @staticmethod
    def keyed(key: Hashable, name: str, size: int | None = None, kind: Kind = "spatial") -> Dim:
        """The same key gives the same Dim, so that tracing a layer again gives the same axes."""
        if size is not None and size < 0:
            raise UserError(f"The axis {name} cannot have the size {size}.")
        return Dim(_number(key), size, name, kind)

    @staticmethod
    def unique(name: str, size: int | None = None, kind: Kind = "spatial") -> Dim:
        return Dim.keyed(object(), name, size, kind)

    def copy(self, role: str) -> Dim:
        """Another axis of the same size, for a tensor that needs this one twice."""
        return Dim(_number((role, self.number)), self.size, f"{role}:{self.name}", self.kind, parts=self.parts)

    @property
    def dynamic(self) -> bool:
        return self.size is None

    @property
    def is_batch(self) -> bool:
        return self.kind in ("batch", "beam")

    @property
    def origin(self) -> Dim:
        return self.parent or self

    @property
    def dimension(self) -> int | None:
        """RETURNN's name for the size."""
        return self.size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and self.number == other.number and self.size == other.size

    def __hash__(self) -> int:
        return self.number

    def __index__(self) -> int:
        if self.size is None:
            raise UserError(f"This needs an axis of fixed size, but {self.name} is dynamic.")
        return self.size

    def __repr__(self) -> str:
        return self.name if self.size is None else f"{self.name}({self.size})"

    def __add__(self, other: Dim | int) -> Dim:
        if isinstance(other, Dim):
            return replace(_derive(self, "+", other, operator.add), parts=(self, other))
        base, amount = (self.offset[0], self.offset[1] + other) if self.offset else (self, other)
        if amount < 0:
            return _derive(base, "-", -amount, lambda a, b: max(a - b, 0))
        return _derive(base, "+", amount, operator.add, offset=(base, amount)) if amount else base

    def __radd__(self, other: int) -> Dim:
        return self + other

    def __sub__(self, other: Dim | int) -> Dim:
        """Stops at size 0."""
        return _derive(self, "-", other, lambda a, b: max(a - b, 0)) if isinstance(other, Dim) else self + -other

    def __mul__(self, other: Dim | int) -> Dim:
        return self if other == 1 else _derive(self, "*", other, operator.mul)

    def __rmul__(self, other: int) -> Dim:
        return self * other

    def __floordiv__(self, other: Dim | int) -> Dim:
        return self if other == 1 else _derive(self, "//", _divisor(other), operator.floordiv)

    def ceildiv_right(self, other: Dim | int) -> Dim:
        """Divides, and rounds up."""
        return self if other == 1 else _derive(self, "/^", _divisor(other), lambda a, b: -(-a // b))

    def __truediv__(self, other: Dim | int) -> Dim:
        """Divides, where nothing may be left over."""
        divisor = _size(_divisor(other))
        if self.size is not None and divisor is not None and self.size % divisor:
            raise UserError(f"The axis {self} is not a multiple of {other}.")
        return self // other

    # RETURNN tells the two ends of an axis apart. Their sizes are the same.
    ceildiv_left = ceildiv_right
    div_left = div_right = __truediv__
    sub_left = sub_right = __sub__


def _size(operand: Dim | int) -> int | None:
    return operand.size if isinstance(operand, Dim) else operand


def _divisor(operand: Dim | int) -> Dim | int:
    if _size(operand) == 0:
        raise UserError("An axis cannot be divided by 0.")
    return operand


def _derive(
    left: Dim, symbol: str, right: Dim | int, size_of: Callable[[int, int], int], offset: tuple[Dim, int] | None = None
) -> Dim:
    right_size = _size(right)
    size = None if left.size is None or right_size is None else size_of(left.size, right_size)
    if size is not None and size < 0:
        raise UserError(f"{left} {symbol} {right} would have the size {size}.")
    dynamic = [dim for dim in (left, right) if isinstance(dim, Dim) and dim.dynamic]
    name = f"{left.name}{symbol}{right.name if isinstance(right, Dim) else right}"[:_MAX_NAME_LENGTH]
    kind = "spatial" if dynamic else left.kind
    parent = dynamic[0].origin if dynamic else None
    return Dim(_number((left, symbol, right)), size, name, kind, parent=parent, offset=offset)


BATCH = Dim.keyed("batch", "B", kind="batch")
SINGLE_STEP = Dim.keyed("single step", "single-step", 1)  # as a layer's `axis`: do one step of the enclosing loop
