"""Operations that mix the positions along an axis, and so must leave its padding out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.elementwise import NO_WEIGHT, cast, elementwise, maximum, require_real
from returnn_tf.graph.ops.layout import broadcast, gather, rename, transpose, view
from returnn_tf.graph.ops.masking import all_of, is_filled, keep, mask, valid
from returnn_tf.graph.primitives.arithmetic import Dot, Linear, Reduce, Reduction, Softmax, Standardize, TopK
from returnn_tf.graph.value import Value, bind, bind_all, constant
from returnn_tf.tensor import Dim


def reduce(x: Value, mode: Reduction | Literal["mean"], dims: Sequence[Dim]) -> Value:
    """Reduces the real positions. The mean of none is 0."""
    if not dims:
        return x
    if (mode in ("any", "all")) != (x.dtype == "bool") or (mode == "logsumexp" and not x.data.is_float):
        raise UserError(f"The mode {mode} is not defined for {x.dtype}, the type of {x.data}.")
    if mode == "mean":
        total, size = reduce(x, "sum", dims), cast(maximum(count(x, dims), 1), x.dtype)
        return total / size if x.data.is_float else total // size
    if mode not in ("sum", "prod"):
        require_real(x, f"The mode {mode}")
    if mode.startswith("arg") and len(dims) > 1:
        raise UserError(f"The mode {mode} takes one axis, not {list(dims)}.")
    reduced = bind(Reduce(mode, tuple(dims)), mask(x, _neutral(mode, x), dims))
    # A row of the padding may have had no real position, and then holds the neutral value.
    unbounded = mode in ("max", "min", "logsumexp") and any(dim.dynamic for dim in dims)
    return mask(reduced, 0) if unbounded else reduced


def _neutral(mode: Reduction, x: Value) -> float:
    if mode in ("sum", "any", "prod", "all"):
        return mode in ("prod", "all")
    if mode == "logsumexp":
        return NO_WEIGHT
    lowest, highest = (-math.inf, math.inf) if x.data.is_float else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return lowest if "max" in mode else highest


def count(x: Value, dims: Sequence[Dim]) -> Value:
    """The number of real positions in `dims` together."""
    real = valid(x, dims)
    ones = constant(1) if real is None else cast(real, "int32")
    ragged = tuple(dim for dim in dims if dim in ones.dims)
    total = bind(Reduce("sum", ragged), ones) if ragged else ones
    for dim in dims:
        total = total if dim in ragged else total * x.extent(dim).size
    return total


def moments(x: Value, dims: Sequence[Dim]) -> tuple[Value, Value]:
    """The mean and the biased variance."""
    mean = reduce(x, "mean", dims)
    return mean, reduce(elementwise("square", x - mean), "mean", dims)


def standardize(x: Value, dims: Sequence[Dim], epsilon: float) -> Value:
    """Gives x the mean 0 and the variance 1. `epsilon` is added to the variance."""
    if epsilon > 0 and not any(dim.dynamic for dim in dims):
        return bind(Standardize(tuple(dims), epsilon), x)
    mean, variance = moments(x, dims)
    return (x - mean) * elementwise("rsqrt", variance + epsilon)


def softmax(x: Value, dim: Dim, *, log: bool = False, among: Value | None = None) -> Value:
    """Over the real positions where `among` holds. The others get the weight 0."""
    if not x.data.is_float:
        raise UserError(f"A softmax needs floats, but its input is {x.data}.")
    require_real(x, "A softmax")
    real = valid(x, [dim])
    allowed = all_of([real, among])
    weights = bind(Softmax(dim, log), keep(x, allowed, NO_WEIGHT))
    if allowed is None:
        return weights if dim != x.data.feature else replace(weights, logits=None if log else x, is_log_softmax=log)
    return keep(keep(weights, among, NO_WEIGHT if log else 0), real, 0)


def top_k(x: Value, dim: Dim, out: Dim) -> tuple[Value, Value]:
    """The largest values, best first, and their indices."""
    values, indices = bind_all(TopK(dim, out), mask(x, _neutral("max", x), [dim]))
    return values, indices


def dot(a: Value, b: Value, dims: Sequence[Dim]) -> Value:
    """The sum of products over `dims`. Other axes that both have are matched up."""
    if a.dtype != b.dtype:
        raise UserError(f"The factors {a.data} and {b.data} have different types. Cast one of them.")
    a, b = (broadcast(x, [(a if dim in a.dims else b).extent(dim) for dim in dims]) for x in (a, b))
    real = valid(a, dims)
    # Padding is finite, so zeros in one factor are enough. Attention weights have them already.
    if real is not None and not is_filled(b, real, 0):
        a = keep(a, real, 0)
    return bind(Dot(tuple(dims)), a, b)


def linear(x: Value, weights: Value, bias: Value | None = None, *, dim: Dim | None = None) -> Value:
    """x @ weights + bias, over the features or `dim`. A label picks its row. The weights are [in, out]."""
    rows, out = weights.dims
    if x.data.sparse is not None:
        embedded = gather(weights, x, rows)
        embedded = view(embedded, x.data.with_dtype(weights.dtype).with_dims((*x.dims, out)).with_feature(out))
        return embedded if bias is None else embedded + bias
    dim = dim or x.feature
    if x.dtype != weights.dtype:
        raise UserError(f"This needs {weights.dtype} or labels, but its input is {x.data}. Cast it first.")
    if dim == out:
        x, dim = rename(x, {dim: dim.copy("in")}), dim.copy("in")
    real = valid(x)
    operands = [x, transpose(rename(weights, {rows: dim}), (dim, out)), bias, real]
    return bind(Linear(dim, out, bias is not None), *(operand for operand in operands if operand is not None))
