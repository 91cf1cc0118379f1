"""Algorithms along a sequence, which have native kernels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from returnn_tf.graph.node import Node, Primitive, Wire, apply
from returnn_tf.graph.primitives.arithmetic import Elementwise
from returnn_tf.graph.primitives.loops import Stateful, WholeLoop
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Lstm(Primitive):
    """(input terms along `gates`, weights [hidden, gates], h, c, valid) -> h of all frames, and the last c.

    The gates are in NativeLstm2's order. Frames that are not valid give 0, and leave the state as it is.
    """

    time: Dim
    gates: Dim
    hidden: Dim
    reverse: bool = False
    shared_operands: ClassVar = (1,)

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        x, _, *others = operands
        state = _lstm_state(self.gates, self.hidden, x, *others).without(self.time)
        return Data(state.dims, time=self.time, feature=self.hidden).with_dims((self.time, *state.dims)), state


@dataclass(frozen=True)
class LstmStep(Stateful):
    """(input terms along `gates`, weights [hidden, gates], h, c) -> the new h and c."""

    gates: Dim
    hidden: Dim
    shared_operands: ClassVar = (1,)
    stacks: ClassVar = (True, False)

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        x, _, h, c = operands
        state = _lstm_state(self.gates, self.hidden, x, h, c)
        return state, state

    def sequence_form(self, loop: WholeLoop, operands: Sequence[Wire]) -> Sequence[Wire]:
        return Node(Lstm(loop.steps, self.gates, self.hidden), (*operands, loop.live)).outputs


def _lstm_state(gates: Dim, hidden: Dim, x: Data, *others: Data) -> Data:
    rows = x.without(gates).including(dim for data in others for dim in data.dims if dim != hidden)
    return rows.with_dims((*rows.dims, hidden)).with_feature(hidden)


@dataclass(frozen=True)
class EditDistance(Primitive):
    """(a, its lengths, b, its lengths) -> the Levenshtein distance."""

    a_dim: Dim
    b_dim: Dim

    def infer(self, *operands: Data) -> Data:
        a, a_lengths, b, b_lengths = operands
        return Data.broadcast(a.without(self.a_dim), b.without(self.b_dim), a_lengths, b_lengths).with_dtype("int32")


@dataclass(frozen=True)
class TruePositions(Primitive):
    """(flags) -> the positions along `dim` where they hold, in order, and then the others."""

    dim: Dim

    def infer(self, *operands: Data) -> Data:
        return operands[0].with_dtype("int32")


@dataclass(frozen=True)
class GridLstm(Primitive):
    """(input terms, weights from above, weights from the left, h and c above the first row, valid) -> all h and c.

    The 5 gates are input, forget, mix, output and cell input. The mix gate is the left neighbour's share of the old
    c. Places that are not valid hold 0.
    """

    rows: Dim
    columns: Dim
    gates: Dim
    hidden: Dim
    shared_operands: ClassVar = (1, 2)

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        x, _, _, *others = operands
        state = _lstm_state(self.gates, self.hidden, x, *others)
        return state, state


@dataclass(frozen=True)
class GridLstmRow(Stateful):
    """(input terms, weights from above, weights from the left, valid, h and c of the row above) -> this row's."""

    columns: Dim
    gates: Dim
    hidden: Dim
    shared_operands: ClassVar = (1, 2)
    stacks: ClassVar = (True, True)

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        x, _, _, *others = operands
        state = _lstm_state(self.gates, self.hidden, x, *others)
        return state, state

    def sequence_form(self, loop: WholeLoop, operands: Sequence[Wire]) -> Sequence[Wire]:
        *inputs, valid, h, c = operands
        valid = apply(Elementwise("logical_and"), valid, loop.live)
        return Node(GridLstm(loop.steps, self.columns, self.gates, self.hidden), (*inputs, h, c, valid)).outputs
