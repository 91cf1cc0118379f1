"""Recurrences and other algorithms along a sequence."""

from __future__ import annotations

from returnn_tf.graph.ops.elementwise import cast, where
from returnn_tf.graph.ops.layout import broadcast, fill, gather, rename, view
from returnn_tf.graph.ops.masking import mask, valid
from returnn_tf.graph.ops.ragged import with_lengths
from returnn_tf.graph.ops.reductions import reduce
from returnn_tf.graph.primitives.arithmetic import CumulativeSum
from returnn_tf.graph.primitives.layout import Slice
from returnn_tf.graph.primitives.sequences import EditDistance, GridLstm, GridLstmRow, Lstm, LstmStep, TruePositions
from returnn_tf.graph.value import Value, bind, bind_all, constant
from returnn_tf.tensor import Dim


def lstm(x: Value, weights: Value, h: Value, c: Value, time: Dim, *, reverse: bool = False) -> tuple[Value, Value]:
    """Runs an LSTM on the input terms of its gates. Returns h for all frames, and the last c."""
    hidden, gates = weights.dims
    y, last_c = bind_all(Lstm(time, gates, hidden, reverse), x, weights, h, c, _real(x, time))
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


def compress(x: Value, keep: Value, dim: Dim, out: Dim) -> Value:
    """The frames of each sequence where `keep` holds, along `out`."""
    keep = mask(broadcast(keep, [x.extent(dim)]), False, [dim])
    kept = with_lengths(out, reduce(cast(keep, "int32"), "sum", [dim]))
    chosen = gather(x, bind(Slice(dim, out), bind(TruePositions(dim), keep), kept.size, new=[kept]), dim)
    return view(chosen, x.data.renamed({dim: out}).including(chosen.dims))


def spread(x: Value, dim: Dim, keep: Value, out: Dim, before: float = 0) -> Value:
    """The inverse of `compress`. A frame that was left out repeats the last that was kept, or else is `before`."""
    count = bind(CumulativeSum(out), cast(mask(keep, False, [out]), "int32"))
    if dim == out:
        x, dim = rename(x, {dim: dim.copy("kept")}), dim.copy("kept")
    result = gather(x, count - 1, dim, outside=before)
    return view(result, x.data.renamed({dim: out}).including(result.dims))


def grid_lstm(x: Value, above: Value, left: Value, rows: Dim, columns: Dim) -> Value:
    """Runs a two-dimensional LSTM on the input terms of its gates, from the top left. Returns h for all places."""
    hidden, gates = above.dims
    start = fill(0, [hidden])
    return bind_all(GridLstm(rows, columns, gates, hidden), x, above, left, start, start, _real(x, rows, columns))[0]


def grid_lstm_row(x: Value, above: Value, left: Value, h: Value, c: Value, columns: Dim) -> tuple[Value, Value]:
    hidden, gates = above.dims
    h, c = bind_all(GridLstmRow(columns, gates, hidden), x, above, left, _real(x, columns), h, c)
    return h, c


def _real(x: Value, *dims: Dim) -> Value:
    real = valid(x, dims)
    return constant(True) if real is None else real
