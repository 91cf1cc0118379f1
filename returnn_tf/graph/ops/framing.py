"""Cutting sequences into frames that may overlap, and putting them together again."""

from __future__ import annotations

from returnn_tf.graph.ops.elementwise import cast, maximum, where
from returnn_tf.graph.ops.indexing import scatter_add
from returnn_tf.graph.ops.layout import fill, merge, shift, view
from returnn_tf.graph.ops.windows import Window
from returnn_tf.graph.primitives.layout import Gather
from returnn_tf.graph.value import Extent, Value, bind
from returnn_tf.tensor import Dim


def frames(x: Value, dim: Dim, taps: Dim, stride: int, left: int | None) -> tuple[Value, Dim]:
    """out[i, k] = x[i * stride + k - left], or 0. Without `left`, only the frames that lie within the sequence."""
    out = Window(dim, int(taps), stride, padding="valid" if left is None else "same").result(x.extent(dim))
    return frames_along(x, dim, out, taps, stride, left or 0), out.dim


def frames_along(x: Value, dim: Dim, out: Extent, taps: Dim, stride: int, left: int) -> Value:
    # With room for every frame, all sequences share one index.
    room = Extent(Dim.keyed(("framed", dim, taps, stride), dim.name), out.size * stride + int(taps))
    y = bind(Gather(room.dim), shift(x, dim, room, -left), out.positions * stride + Extent.of(taps).positions)
    return view(y, x.data.renamed({dim: out.dim}).spliced(out.dim, [out.dim, taps]).including(y.dims))


def spread(extent: Extent, stride: int, tail: int) -> Extent:
    """The extent that frames cover which start `stride` apart: n * stride + tail, or nothing if there is no frame."""
    return extent.derive(extent.dim * stride + tail, lambda n: where(n > 0, maximum(n * stride + tail, 0), 0))


def overlap_add(x: Value, dim: Dim, taps: Dim, stride: int, left: int, out: Extent, *, mean: bool = False) -> Value:
    """The inverse of `frames`: the sum or mean of the entries that stand for each place."""
    extent, flat = x.extent(dim), Dim.keyed(("entries", dim, taps), dim.name, dim.size and dim.size * int(taps))
    index = merge(extent.positions * stride + Extent.of(taps).positions - left, [dim, taps], flat)
    sums = scatter_add(merge(x, [dim, taps], flat), flat, index, out)
    sums = view(sums, x.data.without(taps).renamed({dim: out.dim}).including(sums.dims))
    if not mean:
        return sums
    return sums / cast(maximum(scatter_add(fill(1, [index.extent(flat)]), flat, index, out), 1), x.dtype)
