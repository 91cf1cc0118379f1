"""The primitives that make, move or find elements, in ONNX."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from returnn_tf.export.onnx.arithmetic import reduce
from returnn_tf.export.onnx.builder import Builder, Size
from returnn_tf.export.onnx.tensor import Named, excess, joint_order, plus, times
from returnn_tf.export.onnx.walk import Unsupported, rule
from returnn_tf.graph.node import Primitive
from returnn_tf.graph.primitives.arithmetic import Reduce, RequireEqual
from returnn_tf.graph.primitives.backward import FilterGradient, ScaleGradient
from returnn_tf.graph.primitives.indexing import Ranking, ScatterAdd, SearchSorted
from returnn_tf.graph.primitives.layout import Broadcast, Concat, Gather, Merge, Rename, Slice, Split, View
from returnn_tf.graph.primitives.sequences import TruePositions
from returnn_tf.graph.primitives.sources import Constant, Positions, SizeOf
from returnn_tf.tensor import Dim


@rule(Constant)
def _constant(op: Constant, builder: Builder) -> Named:
    if op.data.dtype == "string":
        raise Unsupported("constant strings")
    array = np.frombuffer(op.content, op.data.dtype).reshape([int(dim) for dim in op.data.dims])
    return Named(builder, builder.constant(array), op.data.dims, op.data.dtype)


def scalar(builder: Builder, size: Size, dtype: str) -> str:
    if isinstance(size, int):
        return builder.constant(np.array(size, dtype))
    return builder.cast(builder.op("Squeeze", size, [0]), dtype)


@rule(Positions)
def _positions(op: Positions, builder: Builder, size: Named) -> Named:
    count = scalar(builder, size.as_size(op.dim), "int32")
    return size.like(builder.op("Range", np.int32(0), count, np.int32(1)), (op.dim,), "int32")


@rule(SizeOf)
def _size_of(op: SizeOf, builder: Builder, x: Named) -> Named:
    return x.like(scalar(builder, x.size(op.dim), "int32"), (), "int32")


@rule(View)
@rule(ScaleGradient)
@rule(FilterGradient)
@rule(RequireEqual)  # ONNX has no op that stops a run
def _unchanged(op: Primitive, _: Builder, x: Named, *checked: Named) -> Named:
    return x


@rule(Rename)
def _rename(op: Rename, _: Builder, x: Named) -> Named:
    return x.like(x.tensor, (dict(op.names).get(dim, dim) for dim in x.dims))


@rule(Broadcast)
def _broadcast(op: Broadcast, builder: Builder, x: Named, *sizes: Named) -> Named:
    new = {dim: size.as_size(dim) for dim, size in zip(op.dims, sizes, strict=True) if dim not in x.dims}
    order = x.data.including(new).dims
    return x.like(builder.op("Expand", x.laid_out(order), [new.get(dim, 1) for dim in order]), order) if new else x


@rule(Slice)
def _slice(op: Slice, builder: Builder, x: Named, size: Named) -> Named:
    before, first = max(-op.start, 0), max(op.start, 0)
    stop = plus(builder, times(builder, size.as_size(op.out), op.step), first)
    after = excess(builder, plus(builder, stop, 1 - op.step - before), x.size(op.dim))
    padded = x.padded(op.dim, before, after, op.fill).tensor
    return x.renamed(op.dim, op.out).like(
        builder.op("Slice", padded, [first], [stop], [x.dims.index(op.dim)], [op.step])
    )


@rule(Concat)
def _concat(op: Concat, _: Builder, *operands: Named) -> Named:
    return concat([x.renamed(dim, op.out) for x, dim in zip(operands, op.dims, strict=True)], op.out)


def concat(parts: Sequence[Named], dim: Dim) -> Named:
    """Each part has `dim`, at a size of its own."""
    order = joint_order(parts)
    tensors = [x.expanded(order, *parts).tensor for x in parts]
    return parts[0].like(parts[0].builder.op("Concat", *tensors, axis=order.index(dim)), order)


@rule(Gather)
def gather(op: Gather, builder: Builder, x: Named, index: Named) -> Named:
    x = x.at_least_one(op.dim)
    shared = tuple(dim for dim in x.others(op.dim) if dim in index.dims)
    if not shared:
        at = x.dims.index(op.dim)
        return x.like(
            builder.op("Gather", x.tensor, index.tensor, axis=at), (*x.dims[:at], *index.dims, *x.dims[at + 1 :])
        )
    # All rows become one axis, since runtimes fail at GatherND on empty tensors.
    new, rest, width = index.others(*shared), x.others(*shared, op.dim), x.size(op.dim)
    rows = x.grouped((*shared, op.dim), *((dim,) for dim in rest))
    starts = builder.op(
        "Range", np.int64(0), scalar(builder, builder.size(rows, 0), "int64"), scalar(builder, width, "int64")
    )
    starts = builder.reshape(starts, [*map(x.size, shared), *[1] * len(new)])
    places = builder.op("Add", starts, index.cast("int64").laid_out((*shared, *new)))
    return x.like(builder.op("Gather", rows, places, axis=0), (*shared, *new, *rest))


@rule(Merge)
def _merge(op: Merge, _: Builder, x: Named) -> Named:
    kept, last = x.others(*op.dims[:-1]), op.dims[-1]
    return x.like(x.grouped(*(op.dims if dim == last else (dim,) for dim in kept)), kept).renamed(last, op.out)


@rule(Split)
def _split(op: Split, builder: Builder, x: Named, *sizes: Named) -> Named:
    at = x.dims.index(op.dim)
    before, after = x.dims[:at], x.dims[at + 1 :]
    new = [size.as_size(dim) for dim, size in zip(op.outs, sizes, strict=True)]
    return x.like(
        builder.reshape(x.tensor, [*map(x.size, before), *new, *map(x.size, after)]), (*before, *op.outs, *after)
    )


@rule(SearchSorted)
def _search_sorted(op: SearchSorted, builder: Builder, edges: Named, values: Named) -> Named:
    order = (*values.dims, *edges.others(*values.dims))
    below = builder.op("Less" if op.side == "left" else "LessOrEqual", edges.laid_out(order), values.laid_out(order))
    return reduce(Reduce("sum", (op.dim,)), builder, edges.like(below, order, "bool").cast("int32"))


@rule(ScatterAdd)
def _scatter_add(op: ScatterAdd, builder: Builder, x: Named, index: Named, size: Named) -> Named:
    """What is to be dropped goes to one more place, which is then cut off."""
    order, width = joint_order([x, index]), size.as_size(op.out)
    x, places, at = x.expanded(order, index), index.expanded(order, x).cast("int64").tensor, order.index(op.dim)
    places = builder.op("Where", builder.op("Less", places, [0]), [width], builder.op("Min", places, [width]))
    zeros = builder.op("Expand", x.number(0), [plus(builder, width, 1) if d == op.dim else x.size(d) for d in order])
    sums = builder.op("ScatterElements", zeros, places, x.tensor, axis=at, reduction="add")
    return x.renamed(op.dim, op.out).like(builder.op("Slice", sums, [0], [width], [at], [1]))


@rule(Ranking)
def _ranking(op: Ranking, _: Builder, x: Named, size: Named) -> Named:
    return _best_places(x, op.dim, size.as_size(op.out)).renamed(op.dim, op.out)


@rule(TruePositions)
def _true_positions(op: TruePositions, _: Builder, flags: Named) -> Named:
    return _best_places(flags.cast("int32"), op.dim, flags.size(op.dim))


def _best_places(x: Named, dim: Dim, count: Size) -> Named:
    _, places = x.builder.ops("TopK", 2, x.tensor, [count], axis=x.dims.index(dim))
    return x.like(places, dtype="int64").cast("int32")
