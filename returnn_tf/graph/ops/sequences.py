"""Recurrences and other algorithms along a sequence."""

from __future__ import annotations

from returnn_tf.graph.ops.elementwise import cast, where
from returnn_tf.graph.ops.layout import gather
from returnn_tf.graph.primitives.sequences import EditDistance, Lstm, LstmStep
from returnn_tf.graph.value import Value, bind, bind_all, constant
from returnn_tf.tensor import Dim


def lstm(x: Value, weights: Value, h: Value, c: Value, time: Dim, *, reverse: bool = False) -> tuple[Value, Value]:
    """Runs an LSTM on the input terms of its gates. Returns h for all frames, and the last c."""
    hidden, gates = weights.dims
    valid = x.extent(time).valid
    y, last_c = bind_all(
        Lstm(time, gates, hidden, reverse), x, weights, h, c, constant(True) if valid is None else valid
    )
    return y, last_c


def lstm_step(x: Value, weights: Value, h: Value, c: Value) -> tuple[Value, Value]:
    hidden, gates = weights.dims
    h, c = bind_all(LstmStep(gates, hidden), x, weights, h, c)
    return h, c


def last_frame(x: Value, time: Dim, empty: Value | float = 0, *, reverse: bool = False) -> Value:
    """Each sequence's own last frame (with `reverse` its first), or `empty` if it has none."""
    counts = x.extent(time).counts
    return where(counts > 0, gather(x, constant(0) if reverse else counts - 1, time, outside=0), empty)


def edit_distance(a: Value, a_time: Dim, b: Value, b_time: Dim) -> Value:
    a_counts, b_counts = a.extent(a_time).counts, b.extent(b_time).counts
    return bind(EditDistance(a_time, b_time), cast(a, "int32"), a_counts, cast(b, "int32"), b_counts)
