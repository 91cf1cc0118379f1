"""Layers that repeat, drop, interpolate or regroup frames."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import indexing, packing, ragged
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .operands import at_least, axis_of, batch_major, floats, matched, own_axis

_CUBIC_SLOPE = -0.75  # of the kernel at the distance 1, as in TensorFlow 1's bicubic resizing


@layer("repeat")
class Repeat(Layer):
    """Repeats each entry of an axis, all equally often or each by its own duration.

    Example: {"class": "repeat", "from": "data", "repetitions": "data:classes"}
    """

    repetitions: int | Value
    """A number, or a layer with one for each entry. 0 drops the entry."""
    axis: Axis = "T"

    def build(self, ctx: Context) -> Value:
        x, times = batch_major(ctx.input), self.repetitions
        dim = own_axis(ctx, x, self.axis)
        if isinstance(times, Value):
            with blame(option="repetitions"):
                return indexing.repeat(x, dim, matched(ctx, times, x), ctx.shared.out_dim or ctx.dim("repeated"))
        at_least(1, repetitions=times)
        copies = ctx.dim("copies", times)
        out = dim * times
        return ragged.named(ops.merge(ops.broadcast(x, [copies]), [dim, copies], out), out, ctx.shared.out_dim)


@layer("remove")
class Remove(Layer):
    """Drops a symbol from label sequences.

    Example: {"class": "remove", "from": "data:classes", "symbol": 0}
    """

    symbol: int
    axis: Axis = "T"

    def build(self, ctx: Context) -> Value:
        x = batch_major(ctx.input)
        if "int" not in x.dtype:
            raise UserError(f"This needs labels, but its input is {x.data}.", option="from")
        kept = ops.elementwise("not_equal", x, self.symbol)
        return indexing.repeat(x, own_axis(ctx, x, self.axis), kept, ctx.shared.out_dim or ctx.dim("kept"))


@layer("resize")
class Resize(Layer):
    """Stretches an axis to ceil(length * factor). The new entry i lies at the old place i * length / new length.

    Example: {"class": "resize", "from": "data", "axis": "T", "factor": 2, "kind": "linear"}
    """

    factor: int | float
    axis: Axis
    kind: Literal["nn", "nearest", "linear", "cubic", "fill"] = "nn"
    """"nn" repeats the entry before that place. "fill" puts `fill_value` between the old entries."""
    fill_value: float | None = None

    unsupported = ("fill_dropout",)

    def build(self, ctx: Context) -> Value:
        x = batch_major(ctx.input)
        extent = x.extent(own_axis(ctx, x, self.axis))
        out = self._extent(extent)
        n, m = (ops.cast(each.counts, "int64") for each in (extent, out))
        scaled, m = ops.cast(out.positions, "int64") * n, ops.maximum(m, 1)

        def entry(offset: int) -> Value:
            return ragged.take(x, extent.dim, ops.maximum(ops.minimum(scaled // m + offset, n - 1), 0), [out.dim])

        if self.kind in ("nn", "nearest"):
            y = entry(0)
        elif self.kind == "fill":
            if self.fill_value is None or self.factor % 1:
                raise UserError('The kind "fill" needs a fill_value, and a whole number as its factor.', option="kind")
            y = ops.where(scaled % m > 0, self.fill_value, entry(0))
        else:
            past = ops.cast(scaled % m, floats(x).dtype) / ops.cast(m, x.dtype)
            weights = {0: 1 - past, 1: past} if self.kind == "linear" else _cubic_weights(past)
            first, *rest = (entry(offset) * weight for offset, weight in weights.items())
            y = sum(rest, first)
        return ragged.named(y, out.dim, ctx.shared.out_dim)

    def _extent(self, extent: Extent) -> Extent:
        if not 0 < self.factor < math.inf:
            raise UserError(f"This must be a positive number, but is {self.factor}.", option="factor")
        up, down = Fraction(self.factor).limit_denominator(1000).as_integer_ratio()
        return extent.derive((extent.dim * up).ceildiv_right(down), lambda n: (n * up + down - 1) // down)


def _cubic_weights(past: Value) -> dict[int, Value]:
    """Keys' kernel, for the four entries around a place."""

    def near(d: Value) -> Value:
        return ((_CUBIC_SLOPE + 2) * d - (_CUBIC_SLOPE + 3)) * d * d + 1

    def far(d: Value) -> Value:
        return _CUBIC_SLOPE * (d - 1) * (d - 2) * (d - 2)

    return {-1: far(1 + past), 0: near(past), 1: near(1 - past), 2: far(2 - past)}


@layer("unflatten_nd")
class UnflattenNd(Layer):
    """Reads each sequence as a grid of its own shape, such as an image that was stored row by row.

    Example: {
        "sizes": {"class": "constant", "value": 1, "shape": (2,), "with_batch_dim": True},
        "output": {"class": "unflatten_nd", "from": "data", "sizes": "sizes", "num_axes": 2},
    }
    """

    sizes: Value
    """A layer [B, num_axes] with each sequence's shape."""
    num_axes: int
    in_dim: Axis = "T"
    out_dims: Sequence[Dim] | None = None
    declare_same_sizes_as: Mapping[int, Value] | None = None
    """For the number of a new axis, a layer whose time axis it is."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, own = batch_major(ctx.input), self.sizes.data.own_axes
        at_least(1, num_axes=self.num_axes)
        if len(own) != 1 or own[0].size not in (None, self.num_axes):
            raise UserError(f"This must be [B, {self.num_axes}], but is {self.sizes.data}.", option="sizes")
        dims = self.out_dims or [ctx.dim(f"axis{i}") for i in range(self.num_axes)]
        if len(dims) != self.num_axes:
            raise UserError(f"This needs {self.num_axes} Dims, but has {len(dims)}.", option="out_dims")
        with blame(option="sizes"):
            lengths = [ops.gather(self.sizes, ops.constant(i), own[0], outside=0) for i in range(self.num_axes)]
            extents = [
                ragged.with_lengths(d, n) if d.dynamic else Extent.of(d) for d, n in zip(dims, lengths, strict=True)
            ]
        y = packing.unflatten(x, axis_of(ctx, x, self.in_dim, "in_dim"), extents)
        for i, like in (self.declare_same_sizes_as or {}).items():
            if not 0 <= i < self.num_axes:
                raise UserError(f"There is no new axis {i} among {self.num_axes}.", option="declare_same_sizes_as")
            time = like.extent(axis_of(ctx, like, "T", "declare_same_sizes_as"))
            y = ops.match_dim(y, dims[i], time, f"The new axis {i} and the one that it is declared to be")
        return y
