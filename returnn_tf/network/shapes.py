"""The option `shape` of layers that make a tensor from nothing."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network.enclosing import records_around
from returnn_tf.tensor import BATCH, Dim, find_axis

if TYPE_CHECKING:
    from returnn_tf.network.context import Context

Shape = Sequence[int | Dim]


def dims_of(ctx: Context, shape: Shape) -> list[Dim]:
    """A number becomes an axis of the layer's own."""
    return [
        size if isinstance(size, Dim) else ctx.dim(f"axis{i}", size, "feature" if i == len(shape) - 1 else "spatial")
        for i, size in enumerate(shape)
    ]


def extents_of(ctx: Context, shape: Shape, donors: Sequence[Value] = ()) -> list[Extent]:
    """A dynamic axis has the lengths that it has in a donor, a stream, or a layer that is built already."""

    def extent(dim: Dim) -> Extent:
        if not dim.dynamic:
            return Extent.of(dim)
        if dim == BATCH:
            return ctx.batch
        for x in _candidates(ctx, donors):
            if dim in x.extents:
                return x.extents[dim]
        raise UserError(f"Nothing tells the lengths of the axis {dim}. Name a layer that has it in shape_deps.")

    return [extent(dim) for dim in dims_of(ctx, shape)]


def with_roles(x: Value, sparse_dim: Dim | None, feature_dim: Dim | None) -> Value:
    if sparse_dim is not None and "int" not in x.dtype:
        raise UserError(f"Labels are integers, but the dtype is {x.dtype}. Make it int32.", option="sparse_dim")
    data = x.data.with_dtype(x.dtype, sparse_dim)
    return ops.view(x, data if feature_dim is None else replace(data, feature=find_axis(data, feature_dim)))


def _candidates(ctx: Context, donors: Sequence[Value]) -> Iterator[Value]:
    yield from donors
    extern_data = ctx.scope.compilation.extern_data
    yield from map(extern_data.value, extern_data.streams)
    yield from (built.value for record in records_around(ctx) for built in record.layers.values())
