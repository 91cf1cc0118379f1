"""Layers that make positions, and that read or write at them."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import indexing, packing, ragged
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.shapes import extents_of
from returnn_tf.tensor import Axes, Axis, Dim

from .operands import at_least, axes_of, axis_of, batch_major, matched

Number = Literal["int32", "int64", "float32", "float64"]


def index_for(ctx: Context, x: Value, dim: Dim, index: Value) -> Value:
    """Positions along `dim` of x, as plain numbers."""
    return matched(ctx, ragged.as_index(index), x, [dim])


def _typed(x: Value, dtype: str, classes: Dim | None) -> Value:
    x = ops.cast(x, dtype)
    if classes is not None and x.data.is_float:
        raise UserError(f"Labels must be integers, not {dtype}.", option="dtype")
    return x if classes is None else indexing.as_labels(x, classes)


@layer("gather")
class Gather(Layer):
    """x[position] along an axis. Other axes that both have are matched up. Places outside the sequence give zeros.

    Example: {"class": "gather", "from": "data", "position": "data:classes", "axis": "F"}
    """

    position: Value | int
    """A layer, or a number, which counts from the end if it is negative."""
    axis: Axis
    clip_to_valid: bool = False
    """Places outside the sequence give its first or last entry instead."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = axis_of(ctx, x, self.axis)
        with blame(option="position"):
            index = self._index(ctx, x, dim)
        if self.clip_to_valid:
            index = ops.maximum(ops.minimum(index, x.extent(dim).counts - 1), 0)
        return ops.gather(x, index, dim, outside=0)

    def _index(self, ctx: Context, x: Value, dim: Dim) -> Value:
        if isinstance(self.position, Value):
            return index_for(ctx, x, dim, self.position)
        if self.clip_to_valid:
            return ops.constant(self.position)
        if dim.size is not None and not -dim.size <= self.position < dim.size:
            raise UserError(f"The axis {dim} of {x.data} has no place {self.position}.")
        return x.extent(dim).counts + self.position if self.position < 0 else ops.constant(self.position)


@layer("gather_nd")
class GatherNd(Layer):
    """`gather` along the first axis after the batch.

    Example: {"class": "gather_nd", "from": "data", "position": "data:labels"}
    """

    position: Value

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = batch_major(ctx.input)
        if not x.data.own_axes:
            raise UserError(f"The input {x.data} has no axis to take entries from.", option="from")
        with blame(option="position"):
            return ops.gather(x, ragged.as_index(self.position), x.data.own_axes[0], outside=0)


@layer("scatter_nd")
class ScatterNd(Layer):
    """The inverse of `gather`: sends each frame to its position on a new axis, and adds up those that meet.

    Example: {
        "class": "scatter_nd", "from": "data", "position": "data:classes", "position_axis": "T",
        "out_spatial_dim": SpatialDim("class", 4),
    }
    """

    position: Value
    position_axis: Axis
    """The axis of `position`, and of the input, that the new one replaces."""
    output_dim_via_time_from: Value | None = None
    """A layer whose time axis is the new one."""
    out_spatial_dim: Dim | None = None
    filter_invalid_indices: bool = False
    """Has no effect: a frame whose position lies outside the new axis is always dropped."""

    def build(self, ctx: Context) -> Value:
        x, like = ctx.input, self.output_dim_via_time_from
        at = self.position.dims.index(axis_of(ctx, self.position, self.position_axis, "position_axis"))
        index = matched(ctx, self.position, x)
        dim = index.dims[at]
        if like is not None:
            out = like.extent(axis_of(ctx, like, "T", "output_dim_via_time_from"))
        elif self.out_spatial_dim is not None:
            out = extents_of(ctx, [self.out_spatial_dim], [x, index])[0]
        else:
            raise UserError("Give output_dim_via_time_from or out_spatial_dim.")
        with blame(option="position"):
            return batch_major(indexing.scatter_add(ops.broadcast(x, [index.extent(dim)]), dim, index, out))


@layer("search_sorted")
class SearchSorted(Layer):
    """For each value, the place in a sorted sequence at which to insert it.

    Example: {
        "frames": {"class": "range_in_axis", "from": "data", "axis": "T"},
        "output": {"class": "search_sorted", "sorted_sequence": "frames", "values": "data:labels"},
    }
    """

    sorted_sequence: Value
    values: Value
    axis: Axis = "T"
    side: Literal["left", "right"] = "left"
    """Whether a value goes before or after those that equal it."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        edges = self.sorted_sequence
        dim = axis_of(ctx, edges, self.axis)
        return indexing.search_sorted(edges, dim, matched(ctx, self.values, edges, [dim]), self.side)


@layer("top_k")
class TopK(Layer):
    """The k largest values along an axis, best first. "LAYER/indices" has their places.

    With a list of axes, the places are "LAYER/indices0", "LAYER/indices1" and so on.

    Example: {"class": "top_k", "from": "data", "axis": "F", "k": 2}
    """

    axis: Axes
    k: int | Value
    """A sequence with fewer entries gets zeros for those that are missing, as values and as places."""
    k_dim: Dim | None = None
    sorted: bool = True
    """Has no effect: the values are always sorted."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dims = axes_of(ctx, x, self.axis, "axis")
        if not dims:
            raise UserError(f"{self.axis!r} names no axis of {x.data}.", option="axis")
        flat, dim = packing.merged(x, dims) if len(dims) > 1 else (x, dims[0])
        if isinstance(self.k, Value):
            out = ragged.with_lengths(self.k_dim or ctx.dim("k"), self.k)
        else:
            at_least(0, k=self.k)
            out = Extent(self.k_dim or ctx.dim("k", self.k), ops.constant(self.k))
            if out.dim.size not in (None, self.k) or self.k > (dim.size or self.k):
                raise UserError(f"The {self.k} best cannot be taken from {dim}, to give {out.dim}.", option="k")
        index = indexing.best_places(flat, dim, out)
        values = ops.gather(flat, index, dim, outside=0)
        values = ops.transpose(values, (*values.data.without(out.dim).dims, out.dim))
        index = ops.transpose(ops.maximum(index, 0), values.dims)
        for i, axis in reversed(list(enumerate(dims))):
            size = ops.maximum(x.extent(axis).counts, 1)
            name = f"indices{i}" if isinstance(self.axis, (list, tuple)) else "indices"
            ctx.expose(name, indexing.as_labels(index % size, axis))
            index = index // size
        return values


@layer("range")
class Range(Layer):
    """start, start + delta, ... up to but not including `limit`, along a new axis.

    Example: {"class": "range", "limit": 5}
    """

    limit: int | float
    start: int | float = 0
    delta: int | float = 1
    dtype: Number | None = None
    sparse: bool = False
    out_spatial_dim: Dim | None = None

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        if not (self.delta and np.isfinite([self.start, self.limit, self.delta]).all()):
            raise UserError("start, limit and delta must be finite, and delta cannot be 0.")
        numbers = np.arange(self.start, self.limit, self.delta)
        dim = ctx.dim("range", len(numbers))
        x = ops.constant(numbers, [dim], self.dtype)
        classes = ctx.dim("classes", int(numbers.max(initial=-1)) + 1, "feature") if self.sparse else None
        with blame(option="out_spatial_dim"):
            return _typed(ragged.named(x, dim, self.out_spatial_dim), x.dtype, classes)


@layer("range_in_axis")
class RangeInAxis(Layer):
    """0, 1, 2, ... along one axis of the input. The result has no other axis.

    Example: {"class": "range_in_axis", "from": "data", "axis": "T"}
    """

    axis: Axis
    dtype: Number = "int32"
    sparse: bool = False

    inputs = "separate"
    unsupported = ("keepdims", "unbroadcast")

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        dim = axis_of(ctx, x, self.axis)
        y = _typed(ops.positions(x.extent(dim)), self.dtype, dim if self.sparse else None)
        return ops.view(y, replace(y.data, time=dim, feature=None)) if dim == x.data.time else y


@layer("range_from_length")
class RangeFromLength(Layer):
    """0, 1, 2, ... along a new time axis, whose lengths are the input.

    Example: {
        "length": {"class": "length", "from": "data"},
        "output": {"class": "range_from_length", "from": "length"},
    }
    """

    dtype: Number = "int32"
    sparse: bool = False
    out_spatial_dim: Dim | None = None

    inputs = "separate"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        dim = self.out_spatial_dim or ctx.dim("range")
        extent = ragged.with_lengths(dim, ctx.join(ctx.sources)) if dim.dynamic else Extent.of(dim)
        return _typed(extent.positions, self.dtype, dim if self.sparse else None)
