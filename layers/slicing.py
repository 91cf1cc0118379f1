"""Layers that take a stretch of an axis."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import ragged
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.shapes import extents_of
from returnn_tf.tensor import Axis, Dim

from .indexing import index_for
from .operands import at_least, axis_of, batch_major, in_place, own_axis


@layer("split")
class Split(Layer):
    """Cuts a static axis into parts, which other layers read as "LAYER/0", "LAYER/1" and so on.

    Example: {
        "halves": {"class": "split", "from": "data", "num_splits": 2},
        "output": {"class": "copy", "from": "halves/1"},
    }
    """

    axis: Axis | None = None
    """By default the features."""
    num_splits: int | None = None
    size_splits: Sequence[int] | None = None
    """The size of each part. One may be -1, for what is left."""
    out_dims: Sequence[Dim] | None = None

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = axis_of(ctx, x, "F" if self.axis is None else self.axis)
        sizes = self._sizes(int(dim))
        if sum(sizes) != dim.size or min(sizes, default=-1) < 0:
            raise UserError(f"The input is {x.data}, and {dim.size} entries do not split into parts of {sizes}.")
        parts = self.out_dims or [ctx.dim(f"part{i}", size, dim.kind) for i, size in enumerate(sizes)]
        for i, (part, start) in enumerate(zip(parts, itertools.accumulate([0, *sizes]), strict=False)):
            ctx.expose(str(i), ops.shift(x, dim, part, start))
        return x

    def _sizes(self, total: int) -> list[int]:
        at_least(1, num_splits=self.num_splits)
        if self.out_dims is not None:
            return [int(dim) for dim in self.out_dims]
        if self.size_splits is not None:
            rest = total - sum(size for size in self.size_splits if size != -1)
            return [rest if size == -1 else size for size in self.size_splits]
        if self.num_splits is None:
            raise UserError("Give num_splits, size_splits or out_dims.")
        return [total // self.num_splits] * self.num_splits


@layer("slice")
class Slice(Layer):
    """x[slice_start:slice_end:slice_step] along an axis. Negative places count from each sequence's own end.

    Example: {"class": "slice", "from": "data", "axis": "T", "slice_step": 2}
    """

    axis: Axis
    slice_start: int | None = None
    slice_end: int | None = None
    slice_step: int | None = None

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = own_axis(ctx, x, self.axis)
        if self.slice_step == 0:
            raise UserError("The step cannot be 0.", option="slice_step")
        y = ragged.sliced(x, dim, slice(self.slice_start, self.slice_end, self.slice_step))
        return ragged.named(y, in_place(y, x, dim), ctx.shared.out_dim)


@layer("slice_nd")
class SliceNd(Layer):
    """x[start:start + size], where another layer gives the start. Places outside the sequence give zeros.

    Example: {"class": "slice_nd", "from": "data", "start": "data:classes", "size": 2}
    """

    size: int | Dim | Value | None
    """A number, a Dim or a layer. With None, the slice runs to the end."""
    start: Value | int | None = None
    """A number or a layer. Floats are rounded toward zero."""
    min_size: int | None = None
    """The least length of a slice whose size is not fixed."""
    axis: Axis = "T"
    out_spatial_dim: Dim | None = None

    def build(self, ctx: Context) -> Value:
        x = batch_major(ctx.input)
        dim = own_axis(ctx, x, self.axis)
        with blame(option="start"):
            given = self.start if isinstance(self.start, Value) else ops.constant(self.start or 0)
            start = index_for(ctx, x, dim, ops.cast(given, "int32"))
        out = self._extent(ctx, x, dim, start)
        new = [axis for axis in start.data.own_axes if axis == dim or axis not in x.dims]
        return ragged.take(x, dim, start + out.positions, [*new, out.dim])

    def _extent(self, ctx: Context, x: Value, dim: Dim, start: Value) -> Extent:
        size = self.size
        if isinstance(size, int):
            at_least(0, size=size)
            out = self.out_spatial_dim or ctx.dim("slice", size)
            if out.size not in (None, size):
                raise UserError(f"The slice has the size {size}, but this Dim is {out}.", option="out_spatial_dim")
            return Extent(out, ops.constant(size))
        if isinstance(size, Dim):
            with blame(option="size"):
                return extents_of(ctx, [size], [x, start])[0]
        with blame(option="size"):
            lengths = x.extent(dim).counts - start if size is None else index_for(ctx, x, dim, size)
        return ragged.with_lengths(self.out_spatial_dim or ctx.dim("slice"), ops.maximum(lengths, self.min_size or 0))


@layer("shift_axis")
class ShiftAxis(Layer):
    """Moves the entries of an axis: to later places if `amount` is positive, and else to earlier ones.

    Example: {"class": "shift_axis", "from": "data", "axis": "T", "amount": 1}
    """

    axis: Axis
    amount: int
    pad: bool = True
    """Fills the places that become free with `pad_value`. Otherwise they are dropped."""
    pad_value: float = 0
    adjust_size_info: bool = True
    """Whether a sequence that moves to earlier places ends earlier."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = own_axis(ctx, x, self.axis)
        if not self.pad or (self.adjust_size_info and self.amount < 0 and dim.dynamic):
            return ragged.sliced(x, dim, slice(None, -self.amount) if self.amount > 0 else slice(-self.amount, None))
        return ops.shift(x, dim, x.extent(dim), -self.amount, outside=self.pad_value)
