"""Reads, from the graph, the indices and masks that are computed from positions."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from returnn_tf.graph.node import Wire
from returnn_tf.graph.primitives.arithmetic import Cast, Elementwise, Select, Softmax
from returnn_tf.graph.primitives.backward import Backward
from returnn_tf.graph.primitives.layout import Broadcast, Rename, View
from returnn_tf.graph.primitives.sources import Constant, Positions
from returnn_tf.tensor import Dim

Neutral = Literal["zero", "lowest"]

_NO_WEIGHT = -1e9  # from here down, a softmax gives exactly 0
# As `sign * (a - b) <= slack`.
_COMPARISONS = {"less": (1, -1), "less_equal": (1, 0), "greater": (-1, -1), "greater_equal": (-1, 0)}


@dataclass(frozen=True)
class Affine:
    """A sum of multiples of positions, plus something from `low` to `high`. If `clamped`, it is at least 0."""

    factors: Mapping[Dim, int] = field(default_factory=dict)
    low: int = 0
    high: int = 0
    clamped: bool = False

    def __add__(self, other: Affine) -> Affine:
        sums = {dim: self.factors.get(dim, 0) + other.factors.get(dim, 0) for dim in {**self.factors, **other.factors}}
        return Affine({dim: n for dim, n in sums.items() if n}, self.low + other.low, self.high + other.high)

    def __mul__(self, number: int) -> Affine:
        low, high = sorted([self.low * number, self.high * number])
        return Affine({dim: n * number for dim, n in self.factors.items() if number}, low, high)

    @property
    def number(self) -> int | None:
        return self.low if not self.factors and self.low == self.high else None

    @property
    def rising(self) -> tuple[Dim, int] | None:
        """The axis and its factor, if there is just one and the value rises along it."""
        return next((pair for pair in self.factors.items() if len(self.factors) == 1 and pair[1] > 0), None)


@dataclass(frozen=True)
class Band:
    """The keys from a query's position plus `low` to its position plus `high`. None is no limit."""

    low: int | None = None
    high: int | None = None

    def __and__(self, other: Band) -> Band:
        lows, highs = ([n for n in pair if n is not None] for pair in ((self.low, other.low), (self.high, other.high)))
        return Band(max(lows, default=None), min(highs, default=None))


def unwrapped(wire: Wire) -> Wire:
    """The wire behind the primitives that change no element."""
    while isinstance(op := wire.node.op, (View, Broadcast, Backward)) or op == Elementwise("stop_gradient"):
        wire = wire.node.inputs[0]
    return wire


def constant_in(wire: Wire) -> np.ndarray | None:
    op = unwrapped(wire).node.op
    return np.frombuffer(op.content, op.data.dtype) if isinstance(op, Constant) else None


class PositionReader:
    """All that it finds holds for the positions that are final.

    `tests` are the comparisons and minima of a position and a length. Where final, they find the position inside.
    """

    def __init__(self, tests: Collection[Wire]) -> None:
        self._tests = tests

    def is_length_mask(self, wire: Wire) -> bool:
        """Whether it only tells real positions from padding."""
        node = (wire := unwrapped(wire)).node
        if isinstance(node.op, Rename) or node.op == Elementwise("logical_and"):
            return all(map(self.is_length_mask, node.inputs))
        return wire in self._tests or ((flags := constant_in(wire)) is not None and bool(flags.all()))

    def affine(self, wire: Wire) -> Affine | None:
        node = (wire := unwrapped(wire)).node
        op = node.op
        if "int" not in wire.data.dtype:
            return None
        if (numbers := constant_in(wire)) is not None and numbers.size:
            return Affine({}, int(numbers.min()), int(numbers.max()))
        if isinstance(op, Positions):
            return Affine({op.dim: 1}) if op.dim.dynamic else Affine({}, 0, int(op.dim) - 1)
        if isinstance(op, Rename) and (inner := self.affine(node.inputs[0])):
            return replace(inner, factors={dict(op.names).get(dim, dim): n for dim, n in inner.factors.items()})
        if isinstance(op, Select) and self.is_length_mask(node.inputs[0]):
            return self.affine(node.inputs[1])
        if wire in self._tests:
            return self.affine(node.inputs[0])
        if isinstance(op, Elementwise) and op.name in ("add", "subtract", "multiply", "maximum"):
            a, b = map(self.affine, node.inputs)
            return _combined(op.name, a, b) if a and b else None
        return None

    def band(self, wire: Wire, neutral: Neutral, queries: Dim, keys: Dim) -> Band:
        """Outside the band, the tensor is sure to be neutral."""
        node = unwrapped(wire).node
        op, found = node.op, Band()
        if not {queries, keys} <= set(node.types[0].dims):
            return found
        if isinstance(op, Select):
            condition, a, b = node.inputs
            for holds, kept, other in ((True, a, b), (False, b, a)):
                if _is_neutral(other, neutral) and (allowed := self._where(condition, holds, queries, keys)):
                    return allowed & self.band(kept, neutral, queries, keys)
        elif isinstance(op, Softmax) and op.dim == keys and not op.log and neutral == "zero":
            return self.band(node.inputs[0], "lowest", queries, keys)
        elif isinstance(op, Cast) and node.inputs[0].data.dtype == "bool" and neutral == "zero":
            return self._where(node.inputs[0], True, queries, keys) or found
        elif op == Elementwise("multiply" if neutral == "zero" else "add"):
            for operand in node.inputs:
                found &= self.band(operand, neutral, queries, keys)
        return found

    def _where(self, condition: Wire, holds: bool, queries: Dim, keys: Dim) -> Band | None:
        """The band in which the condition is as given. None if that is no band."""
        found = Band()
        for term in _conjuncts(condition) if holds else [unwrapped(condition)]:
            if holds and self.is_length_mask(term):
                continue
            if not isinstance(op := term.node.op, Elementwise) or op.name not in _COMPARISONS:
                return None
            (sign, slack), (a, b) = _COMPARISONS[op.name], map(self.affine, term.node.inputs)
            sign, slack = (sign, slack) if holds else (-sign, -1 - slack)
            if not (a and b and (gap := _combined("subtract", a, b))) or (gap := gap * sign).low != gap.high:
                return None
            if gap.factors == {keys: 1, queries: -1}:
                found &= Band(high=slack - gap.low)
            elif gap.factors == {keys: -1, queries: 1}:
                found &= Band(low=gap.low - slack)
            else:
                return None
        return found


def _combined(function: str, a: Affine, b: Affine) -> Affine | None:
    if function == "maximum":
        return replace(a, clamped=True) if b.number == 0 and a.factors else None
    if a.clamped or b.clamped:
        return None
    if function == "multiply":
        return a * b.number if b.number is not None else b * a.number if a.number is not None else None
    return a + (b if function == "add" else b * -1)


def _conjuncts(wire: Wire) -> Iterator[Wire]:
    wire = unwrapped(wire)
    if wire.node.op == Elementwise("logical_and"):
        for operand in wire.node.inputs:
            yield from _conjuncts(operand)
    else:
        yield wire


def _is_neutral(wire: Wire, neutral: Neutral) -> bool:
    numbers = constant_in(wire)
    return numbers is not None and bool((numbers == 0 if neutral == "zero" else numbers <= _NO_WEIGHT).all())
