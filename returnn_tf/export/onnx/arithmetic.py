"""Reductions, products and sliding windows in ONNX."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from returnn_tf.export.onnx.builder import Builder
from returnn_tf.export.onnx.tensor import Named, joint_order
from returnn_tf.export.onnx.walk import rule
from returnn_tf.graph.primitives.arithmetic import CumulativeSum, Dot, Linear, Reduce, Softmax, Standardize, TopK
from returnn_tf.graph.primitives.windows import Convolve, Pool, Sliding
from returnn_tf.tensor import Dim

_REDUCTIONS = {
    "sum": "ReduceSum",
    "prod": "ReduceProd",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "logsumexp": "ReduceLogSumExp",
}


@rule(Reduce)
def reduce(op: Reduce, builder: Builder, x: Named) -> Named:
    if not op.dims:
        return x
    if op.mode in ("any", "all"):
        if op.mode == "all":
            x = x.like(builder.op("Not", x.tensor))
        found = reduce(Reduce("sum", op.dims), builder, x.cast("int32")).cast("bool")
        return found if op.mode == "any" else found.like(builder.op("Not", found.tensor))
    for dim in op.dims:
        x = x.at_least_one(dim, _neutral(op.mode, x.dtype))  # runtimes disagree on the result for an empty axis
    axes, rest = [x.dims.index(dim) for dim in op.dims], x.others(*op.dims)
    if op.mode in _REDUCTIONS:
        return x.like(builder.op(_REDUCTIONS[op.mode], x.tensor, axes, keepdims=0), rest)
    best = builder.op("ArgMax" if op.mode == "argmax" else "ArgMin", x.tensor, axis=axes[0], keepdims=0)
    return x.like(best, rest, "int64").cast("int32")


def _neutral(mode: str, dtype: str) -> float:
    lowest, highest = (-math.inf, math.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"prod": 1, "max": lowest, "logsumexp": lowest, "min": highest}.get(mode, 0)


@rule(Softmax)
def _softmax(op: Softmax, builder: Builder, x: Named) -> Named:
    return x.like(builder.op("LogSoftmax" if op.log else "Softmax", x.tensor, axis=x.dims.index(op.dim)))


@rule(Standardize)
def _standardize(op: Standardize, builder: Builder, x: Named) -> Named:
    order, scale = (*x.others(*op.dims), *op.dims), np.ones([int(dim) for dim in op.dims], x.dtype)
    result = builder.op("LayerNormalization", x.laid_out(order), scale, axis=-len(op.dims), epsilon=float(op.epsilon))
    return x.like(result, order)


@rule(CumulativeSum)
def _cumulative_sum(op: CumulativeSum, builder: Builder, x: Named) -> Named:
    return x.like(builder.op("CumSum", x.tensor, np.int64(x.dims.index(op.dim)), reverse=int(op.reverse)))


@rule(TopK)
def _top_k(op: TopK, builder: Builder, x: Named) -> list[Named]:
    values, places = builder.ops("TopK", 2, x.tensor, [int(op.out)], axis=x.dims.index(op.dim))
    x = x.renamed(op.dim, op.out)
    return [x.like(values), x.like(places, dtype="int64").cast("int32")]


@rule(Dot)
def _dot(op: Dot, builder: Builder, a: Named, b: Named) -> Named:
    batch = [(dim,) for dim in a.others(*op.dims) if dim in b.dims]
    rows, columns = a.others(*b.dims), b.others(*a.dims)
    product = builder.op("MatMul", a.grouped(*batch, rows, op.dims), b.grouped(*batch, op.dims, columns))
    return a.ungrouped(product, (*batch, rows, columns), b)


@rule(Linear)
def _linear(op: Linear, builder: Builder, x: Named, weights: Named, *rest: Named) -> Named:
    masks = rest[op.biased :]
    rows = tuple(dim for dim in joint_order([x, *masks]) if dim != op.dim)
    y = builder.op("MatMul", x.expanded((*rows, op.dim), *masks).tensor, weights.laid_out((op.dim, op.out)))
    return x.like(builder.op("Add", y, rest[0].tensor) if op.biased else y, (*rows, op.out))


@rule(Convolve)
def _convolve(op: Convolve, builder: Builder, x: Named, filters: Named) -> Named:
    *taps, inputs, outputs = op.filter_dims
    weights = filters.laid_out((outputs, inputs, *taps))
    return _slide("Conv", x, op.slidings, (op.channels,), (outputs,), weights, group=op.groups)


@rule(Pool)
def _pool(op: Pool, builder: Builder, x: Named) -> Named:
    sizes = [sliding.size for sliding in op.slidings]
    if op.mode == "avg":  # AveragePool has no dilation in this opset
        return _slide(
            "Conv", x, op.slidings, (), (), builder.constant(np.full([1, 1, *sizes], 1 / math.prod(sizes), x.dtype))
        )
    channels = [dim for dim in x.others(*(sliding.dim for sliding in op.slidings)) if dim.size][-1:]
    return _slide("MaxPool", x, op.slidings, channels, channels)


def _slide(
    kind: str,
    x: Named,
    slidings: Sequence[Sliding],
    inputs: Sequence[Dim],
    outputs: Sequence[Dim],
    *weights: str,
    **more: Any,
) -> Named:
    """`inputs` and `outputs` hold the axis of the channels, if there is one."""
    builder, spatial = x.builder, [sliding.dim for sliding in slidings]
    rows = x.others(*spatial, *inputs)
    result = builder.op(
        kind,
        x.grouped(rows, inputs, *((dim,) for dim in spatial)),
        *weights,
        kernel_shape=[sliding.size for sliding in slidings],
        strides=[sliding.stride for sliding in slidings],
        dilations=[sliding.dilation for sliding in slidings],
        **more,
    )
    if len(rows) != 1 or not outputs:
        places = [sliding.out.size or builder.size(result, axis) for axis, sliding in enumerate(slidings, 2)]
        result = builder.reshape(result, [*map(x.size, rows), *map(int, outputs), *places])
    return x.like(result, (*rows, *outputs, *(sliding.out for sliding in slidings)))
