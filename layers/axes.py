"""Layers that split, merge, add, remove and reorder axes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import packing, ragged
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Change, Context, Layer, layer
from returnn_tf.tensor import BATCH, Axes, Axis, Data, Dim

from .operands import axes_of, axis_of, with_batch_at

Permutation = Mapping[Axis, Axis] | Sequence[Axis]


def _beam_as_axis(x: Value, beam: Dim, axis: Dim) -> Value:
    """To a config, the hypotheses of a sequence are neighbouring rows of the batch."""
    if any(extent.lengths is not None and extent.lengths.beam for extent in x.extents.values()):
        raise UserError(f"The hypotheses in {x.data} differ in length, so they cannot become an axis.")
    y = ops.rename(bare(x), {beam: axis})
    return ops.transpose(y, y.data.without(axis).spliced(BATCH, (BATCH, axis)).dims)


def split_axis(ctx: Context, x: Value, dim: Dim, sizes: Sequence[int | Dim], pad_value: float | None) -> Value:
    """One of the sizes may be -1. With a `pad_value`, the axis is first filled up to a multiple of the others."""
    extent = x.extent(dim)
    if isinstance(extent, packing.Packed) and tuple(sizes) == tuple(part.dim for part in extent.parts):
        return packing.unpack(x, dim)
    if dim == BATCH and x.beam is not None and tuple(sizes) == (-1, x.beam.dim.size):
        return _beam_as_axis(x, x.beam.dim, ctx.dim("hypotheses", x.beam.dim.size))
    unknown = [size for size in sizes if (size.dynamic if isinstance(size, Dim) else size == -1)]
    known = [int(size) for size in sizes if size not in unknown]
    if len(unknown) > 1 or min(known, default=1) < 1 or not sizes:
        raise UserError(f"The sizes must be positive, and at most one -1 or dynamic, but they are {list(sizes)}.")
    if dim.is_batch or (dim.dynamic and not unknown):
        raise UserError(f"The axis {dim} of {x.data} splits only into the axes that were merged, or with a -1.")
    factor = math.prod(known)
    if dim.size is not None and (dim.size % factor and pad_value is None if unknown else dim.size != factor):
        raise UserError(
            f"The input is {x.data}, and {dim.size} entries do not split into {tuple(sizes)}. "
            f"The sizes must multiply to {dim.size}; one of them may be -1."
        )

    def part(i: int, size: int | Dim) -> Dim:
        if size in unknown and not (isinstance(size, Dim) and dim.dynamic):
            return dim.ceildiv_right(factor)
        kind = dim.kind if i == len(sizes) - 1 else "spatial"
        return size if isinstance(size, Dim) else ctx.dim(f"split{i}", size, kind)

    parts = [part(i, size) for i, size in enumerate(sizes)]
    if dim.size is None:
        return packing.split_dynamic(x, dim, parts, pad_value)
    if missing := -dim.size % factor:
        x, dim = ragged.padded(x, dim, 0, missing, value=pad_value or 0), dim + missing
    y = ops.view(ops.split(x, dim, parts), ragged.in_place_of(x.data, dim, parts))
    for found, size in zip(parts, sizes, strict=True):
        y = ragged.named(y, found, size if isinstance(size, Dim) else None)
    return y


@layer("split_dims")
class SplitDims(Layer):
    """Splits one axis into several, of which the last runs fastest.

    Example: {"class": "split_dims", "from": "data", "axis": "F", "dims": (2, -1)}
    """

    axis: Axis
    dims: Sequence[int | Dim]
    """The new sizes. One may be -1, for what is left. Of the batch, (-1, beam size) makes the beam an axis."""
    pad_to_multiples: bool | None = None
    """Fills the axis up with `pad_value` until it splits. By default only a dynamic axis is filled."""
    pad_value: float = 0

    def build(self, ctx: Context) -> Value:
        dim = axis_of(ctx, ctx.input, self.axis)
        pads = dim.dynamic if self.pad_to_multiples is None else self.pad_to_multiples
        with blame(option="dims"):
            return split_axis(ctx, ctx.input, dim, self.dims, self.pad_value if pads else None)


@layer("merge_dims", "combine_dims")
class MergeDims(Layer):
    """Merges axes into one. With the batch among them, each real entry becomes a row of a new batch.

    Example: {
        "grid": {"class": "split_dims", "from": "data", "axis": "F", "dims": (2, 3)},
        "output": {"class": "merge_dims", "from": "grid", "axes": "static"},
    }
    """

    axes: Axes
    keep_order: bool | None = None
    """Merges in the order of `axes`, rather than in that of the input. The default from behavior_version 6 on."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dims = axes_of(ctx, x, self.axes)
        if not dims:
            return x
        if not (ctx.follows(Change.MERGE_DIMS_KEEPS_ORDER) if self.keep_order is None else self.keep_order):
            dims = tuple(sorted(dims, key=x.dims.index))
        y, out = packing.merged(x, dims) if len(dims) > 1 else (x, dims[0])
        if x.data.feature in dims and not out.is_batch:
            y = ops.transpose(y, (out if d == x.feature else d for d in x.dims if d == x.feature or d not in dims))
        return y if out.is_batch else ragged.named(y, out, ctx.shared.out_dim)


@layer("reshape")
class Reshape(Layer):
    """Merges the axes `in_dims`, and splits the result into `out_dims`.

    Example: {
        "class": "reshape", "from": "data", "in_dims": ["F"], "out_dims": [SpatialDim("a", 2), FeatureDim("b", 3)],
    }
    """

    in_dims: Sequence[Axis]
    out_dims: Sequence[Dim]
    extra_deps: Sequence[Value] = ()
    """Layers that have the dynamic axes of `out_dims`, if there are several."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dims = axes_of(ctx, x, self.in_dims, "in_dims")
        if not dims:
            return ops.broadcast(x, self.out_dims)
        x, flat = packing.merged(x, dims) if len(dims) > 1 else (x, dims[0])
        known = {dim: extent for value in self.extra_deps for dim, extent in value.extents.items()}
        if not self.out_dims:
            return ops.squeeze(x, flat)
        if flat.dynamic and all(dim in known for dim in self.out_dims if dim.dynamic) and known:
            return packing.unflatten(x, flat, [known.get(dim) or Extent.of(dim) for dim in self.out_dims])
        with blame(option="out_dims"):
            return split_axis(ctx, x, flat, self.out_dims, None)


@layer("squeeze")
class Squeeze(Layer):
    """Removes axes of size 1.

    Example: {
        "energy": {"class": "linear", "from": "data", "n_out": 1},
        "output": {"class": "squeeze", "from": "energy", "axis": "F"},
    }
    """

    axis: Axes
    enforce_batch_dim_axis: int | None = None
    """Where the batch axis is, for axes that are given as numbers."""
    allow_no_op: bool = False
    """Lets `axis` name no axis at all."""

    def build(self, ctx: Context) -> Value:
        x = with_batch_at(ctx.input, self.enforce_batch_dim_axis)
        dims = axes_of(ctx, x, self.axis, "axis")
        if not (dims or self.allow_no_op):
            raise UserError(
                f"{self.axis!r} names no axis of {x.data}. Set allow_no_op if that is right.", option="axis"
            )
        for dim in dims:
            one = ctx.dim("squeezed", 1) if dim.dynamic and not dim.is_batch else dim
            with blame(option="axis"):
                x = ops.squeeze(
                    x if one == dim else ops.match_dim(x, dim, Extent.of(one), "A squeezed axis and 1"), one
                )
        return x


@layer("expand_dims")
class ExpandDims(Layer):
    """Adds an axis, and repeats the input along it.

    Example: {"class": "expand_dims", "from": "data", "axis": "spatial", "dim": 3}
    """

    axis: str | int
    """"F" for new features, "spatial" or "T" for an axis after the spatial ones, or a position."""
    dim: int | Dim = 1

    def build(self, ctx: Context) -> Value:
        x, role = ctx.input, self.axis.lower() if isinstance(self.axis, str) else None
        is_feature = role in ("f", "feature")
        new = (
            self.dim if isinstance(self.dim, Dim) else ctx.dim("new", self.dim, "feature" if is_feature else "spatial")
        )
        if new.dynamic or new in x.dims:
            raise UserError(f"The new axis needs a fixed size, and a Dim that {x.data} lacks: not {new}.", option="dim")
        axes, at = x.data.axes, self._position(x.data)
        data = x.data.with_dims((*axes[:at], new, *axes[at:]))
        if role is not None and not is_feature:
            data = replace(data, time=data.time or new, feature=x.data.feature)
        elif at == len(axes) and x.data.sparse is None:
            data = data.with_feature(new)
        return ops.view(ops.broadcast(x, [new]), data)

    def _position(self, data: Data) -> int:
        rank = len(data.axes)
        if isinstance(self.axis, int):
            if -rank - 1 <= self.axis <= rank:
                return self.axis % (rank + 1)
        elif self.axis.lower() in ("f", "feature"):
            return rank
        elif self.axis.lower() in ("spatial", "s", "t", "time"):
            return rank - 1 if rank and data.axes[-1] == data.feature else rank
        message = f'A new axis of {data} goes at "F", "spatial", "T" or a position up to {rank}, not at {self.axis!r}.'
        raise UserError(message, option="axis")


def permuted(ctx: Context, x: Value, perm: Permutation, option: str) -> Value:
    """Features that were last of the static axes pass that role on to the axis that is last now."""
    if isinstance(perm, Mapping):
        places, moved = (axes_of(ctx, x, list(side), option) for side in (perm, perm.values()))
    else:
        places, moved = x.data.axes, axes_of(ctx, x, perm, option)
    if len(places) != len(moved) or set(places) != set(moved):
        raise UserError(f"The axes {list(moved)} cannot fill the places of {list(places)}.", option=option)
    sources, roleless = dict(zip(places, moved, strict=True)), x.data.with_feature(None)
    data = roleless if roleless.with_dims(x.dims) == x.data else x.data
    return ops.view(x, data.with_dims(sources.get(dim, dim) for dim in x.dims))


@layer("swap_axes")
class SwapAxes(Layer):
    """Swaps the places of two axes, for layers that go by their order.

    Example: {"class": "swap_axes", "from": "data", "axis1": "T", "axis2": "F"}
    """

    axis1: Axis
    axis2: Axis

    def build(self, ctx: Context) -> Value:
        a, b = axis_of(ctx, ctx.input, self.axis1, "axis1"), axis_of(ctx, ctx.input, self.axis2, "axis2")
        return permuted(ctx, ctx.input, {a: b, b: a}, "axis1")


@layer("transpose")
class Transpose(Layer):
    """Reorders axes, for layers that go by their order.

    Example: {"class": "transpose", "from": "data", "perm": {"B": "T", "T": "B"}}
    """

    perm: Permutation
    """For the place of an axis, the axis that goes there. Or all axes, in their new order."""

    def build(self, ctx: Context) -> Value:
        return permuted(ctx, ctx.input, self.perm, "perm")
