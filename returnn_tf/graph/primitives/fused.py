"""Primitives that only the passes for the CPU's kernels make. Their form in stock ops is the graph that they replace.

All compute in float32, and are made after work has left the loops, so they need not map over further axes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from returnn_tf.graph.node import Primitive
from returnn_tf.graph.primitives.arithmetic import Dot
from returnn_tf.graph.primitives.loops import StepInput
from returnn_tf.graph.primitives.sequences import Lstm
from returnn_tf.tensor import Data, Dim

PACKED = Dim.keyed("packed weights", "packed")
_LOGGED = Dim.keyed("rows of a gradient log", "logged")


@dataclass(frozen=True)
class Affine(Primitive):
    """(x, weights, the operands that `given` names) -> addend + Linear.

    They are "bias", "addend", "valid", "packed", "packed_transposed" and "log".
    """

    dim: Dim
    out: Dim
    given: tuple[str, ...]

    def infer(self, *operands: Data) -> Data:
        return Data.of((*operands[0].without(self.dim).dims, self.out))


@dataclass(frozen=True)
class Pack(Primitive):
    """(weights [dim, out]) -> the same in the order in which the kernel reads them."""

    dim: Dim
    out: Dim
    reader: Literal["product", "gradient", "recurrence"]

    def infer(self, *operands: Data) -> Data:
        return Data.of([PACKED])


@dataclass(frozen=True)
class GradientLog(StepInput):
    """(weights [dim, out], a bias if given) -> where a step's Affine leaves what their gradients are made of."""

    dim: Dim
    out: Dim

    def infer(self, *operands: Data) -> Data:
        return Data.of([_LOGGED, self.dim + self.out])


@dataclass(frozen=True)
class Contract(Dot):
    """A Dot whose result has the axes `last` at the end of its memory layout."""

    last: tuple[Dim, ...]


@dataclass(frozen=True)
class Parts(Primitive):
    """(x) -> the consecutive pieces of `dim`."""

    dim: Dim
    outs: tuple[Dim, ...]

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        return tuple(operands[0].renamed({self.dim: out}) for out in self.outs)


@dataclass(frozen=True)
class LayerNorm(Primitive):
    """(x, scale, bias) -> Standardize(x) * scale + bias."""

    dim: Dim
    epsilon: float

    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class Gate(Primitive):
    """(x) -> the first half of `dim` times the sigmoid of the second."""

    dim: Dim
    out: Dim

    def infer(self, *operands: Data) -> Data:
        return operands[0].renamed({self.dim: self.out})


@dataclass(frozen=True)
class SumOfSquares(Primitive):
    """(x) -> one number."""

    def infer(self, *operands: Data) -> Data:
        return operands[0].without(*operands[0].dims)


@dataclass(frozen=True)
class MaskedSoftmax(Primitive):
    """(x, allowed) -> the softmax among what is allowed, and 0 elsewhere."""

    dim: Dim

    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class LabelScores(Primitive):
    """(x, labels) -> of log_softmax(x): the value at the label, the sum, and the argmax."""

    dim: Dim

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        rows = operands[0].without(self.dim)
        return rows, rows, rows.with_dtype("int32", self.dim)


@dataclass(frozen=True)
class LstmGates(Primitive):
    """(all terms along `gates`, c) -> the new h and c."""

    gates: Dim
    hidden: Dim

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        return operands[1], operands[1]


@dataclass(frozen=True)
class ProjectedLstm(Primitive):
    """(x, its weights, the recurrent ones, h, c, valid, a bias if given) -> the Lstm of x @ w + b.

    If `taped`, it has a gradient. Otherwise it has none, and both weights are packed.
    If `by_lengths`, the lengths of the time axis stand in the place of `valid`.
    """

    lstm: Lstm
    dim: Dim
    taped: bool
    by_lengths: bool

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        return self.lstm.infer(operands[0].renamed({self.dim: self.lstm.gates}), *operands[2:6])


@dataclass(frozen=True)
class AdditiveEnergy(Primitive):
    """(keys, queries, v [dim, out], valid if given) -> tanh(keys + queries) @ v, where `out` has the size 1."""

    dim: Dim
    out: Dim

    def infer(self, *operands: Data) -> Data:
        return Data.of((*Data.broadcast(*operands[:2]).without(self.dim).dims, self.out))


@dataclass(frozen=True)
class BestPairs(Primitive):
    """(x, base, ended, after_end) -> the TopK of base + (after_end if ended else x), over `places` and `labels`."""

    places: Dim
    labels: Dim
    out: Dim
    normalize: bool  # takes log_softmax(x) for x

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        scores = Data.of((*operands[0].without(self.places, self.labels).dims, self.out))
        return scores, scores.with_dtype("int32")


@dataclass(frozen=True)
class Record(Primitive):
    """(store [room, batch, beam, heads, width], x, step) -> the store with x at that step, grown if it was full."""

    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class RecordedDot(Primitive):
    """(store, places [batch, beam, past], x) -> the Dot of x with each hypothesis' history, over `dim`.

    That is `past`, or the last axis of the store.
    """

    past: Dim
    dim: Dim

    def infer(self, *operands: Data) -> Data:
        *rows, width = operands[0].dims[1:]
        return Data.of((*rows, width if self.dim == self.past else self.past))
