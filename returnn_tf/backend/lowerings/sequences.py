"""Lowerings of the primitives that have native kernels."""

from __future__ import annotations

import functools

import tensorflow as tf

from returnn_tf.backend.tensor import Named, joint_order, ungrouped
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.sequences import EditDistance, Lstm, LstmStep, TruePositions
from returnn_tf.native.edit_distance import edit_distance
from returnn_tf.native.gpu_lstm import gpu_lstm
from returnn_tf.native.lstm import lstm, lstm_step
from returnn_tf.tensor import Dim


class Rows:
    """Flattens all axes that a kernel knows nothing of into its batch axis, and back."""

    def __init__(self, operands: list[Named], *known: Dim) -> None:
        self.operands = operands
        self.dims = tuple(dim for dim in joint_order(operands) if dim not in known)

    def flat(self, x: Named, *inner: Dim, outer: Dim | None = None) -> tf.Tensor:
        groups = self._groups(inner, outer)
        return x.expanded([dim for group in groups for dim in group], *self.operands).grouped(*groups)

    def named(self, tensor: tf.Tensor, *inner: Dim, outer: Dim | None = None) -> Named:
        return ungrouped(tensor, self._groups(inner, outer), *self.operands)

    def _groups(self, inner: tuple[Dim, ...], outer: Dim | None) -> list[tuple[Dim, ...]]:
        return [*([(outer,)] if outer else []), self.dims, *((dim,) for dim in inner)]


@lowering(Lstm)
def _lstm(
    op: Lstm, environment: Environment, x: Named, weights: Named, h: Named, c: Named, valid: Named
) -> list[Named]:
    rows = Rows([x, h, c, valid], op.time, op.gates, op.hidden)
    kernel = gpu_lstm(environment.native_ops) or functools.partial(lstm, native="lstm" in environment.native_ops)
    y, last_c = kernel(
        rows.flat(x, op.gates, outer=op.time),
        weights.laid_out((op.hidden, op.gates)),
        rows.flat(h, op.hidden),
        rows.flat(c, op.hidden),
        tf.cast(rows.flat(valid, outer=op.time), tf.float32),
        step=-1 if op.reverse else 1,
    )
    return [rows.named(y, op.hidden, outer=op.time), rows.named(last_c, op.hidden)]


@lowering(LstmStep)
def _lstm_step(op: LstmStep, environment: Environment, x: Named, weights: Named, h: Named, c: Named) -> list[Named]:
    rows = Rows([x, h, c], op.gates, op.hidden)
    state = lstm_step(
        rows.flat(x, op.gates),
        weights.laid_out((op.hidden, op.gates)),
        rows.flat(h, op.hidden),
        rows.flat(c, op.hidden),
        native="lstm" in environment.native_ops,
    )
    return [rows.named(part, op.hidden) for part in state]


@lowering(EditDistance)
def _edit_distance(
    op: EditDistance, environment: Environment, a: Named, a_counts: Named, b: Named, b_counts: Named
) -> Named:
    rows = Rows([a, a_counts, b, b_counts], op.a_dim, op.b_dim)
    operands = rows.flat(a, op.a_dim), rows.flat(a_counts), rows.flat(b, op.b_dim), rows.flat(b_counts)
    return rows.named(edit_distance(*operands, native="edit_distance" in environment.native_ops))


@lowering(TruePositions)
def _true_positions(op: TruePositions, _: Environment, flags: Named) -> Named:
    order = (*flags.others(op.dim), op.dim)
    return Named(tf.math.top_k(tf.cast(flags.laid_out(order), tf.int32), flags.size(op.dim)).indices, order)
