"""Layers of random numbers. The draws follow from random_seed, the batch's number and the layer's name."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.primitives import sources
from returnn_tf.graph.value import Value, bind
from returnn_tf.network import Context, Layer, layer, parameters, shapes
from returnn_tf.tensor import Data, Dim
from returnn_tf.tensor.description import check_dtype

Distribution = Literal["uniform", "normal", "truncated_normal"]
Number = Value | float

_FLOAT32_RESOLUTION = 2.0**-23


@layer("random")
class Random(Layer):
    """Random numbers. Uniform ones need `minval` and `maxval`, or `bound`, or `mean` and `stddev`.

    Example: {"class": "random", "shape": [batch_dim, 3], "distribution": "normal", "stddev": 0.1}
    """

    shape: Sequence[int | Dim]
    distribution: Literal["uniform", "normal", "truncated_normal"]
    """A truncated normal is cut off at twice `stddev`."""
    mean: Value | float | None = None
    stddev: Value | float | None = None
    bound: Value | float | None = None
    """From -bound to bound."""
    minval: Value | float | None = None
    """By default 0."""
    maxval: Value | float | None = None
    """Itself is never drawn."""
    dtype: str = "float32"
    sparse_dim: Dim | None = None
    feature_dim: Dim | None = None
    seed: int | Sequence[int] | None = None
    """Stands in for the layer's name, so that layers with one seed draw the same."""
    static: bool | None = None
    """Draws the same for every batch, as an `init_by_layer` needs."""
    shape_deps: Sequence[Value] = ()
    """Layers that have the dynamic axes of `shape`."""
    stop_grad: bool = False
    """No gradient reaches the layers that give `mean`, `stddev` or the limits."""
    algorithm: str | int | None = None
    """Has no effect on the distribution, and is ignored."""

    inputs = "none"
    unsupported = ("explicit_state", "auto_update_state")

    def build(self, ctx: Context) -> Value:
        dtype = check_dtype(self.dtype)
        if not self.static:
            # Our draws need no state, but RETURNN expects this one in a checkpoint.
            state = Data.of([ctx.dim("state", 3)], "int64")
            parameters.declare(ctx, "random_generator/StateVar", state, _any_state, False, restore="if stored")
        draw = _drawing(ctx, self.shape, self.shape_deps, self.distribution, self.seed, static=bool(self.static))
        if self.distribution == "uniform":
            x = _uniform(draw, *self._limits(), dtype)
        elif "int" in dtype or any(limit is not None for limit in (self.bound, self.minval, self.maxval)):
            raise UserError("A normal distribution is of floats, and takes only mean and stddev.")
        else:
            x = ops.cast(draw(), dtype) * _or(self.stddev, 1) + _or(self.mean, 0)
        x = ops.stop_gradient(x) if self.stop_grad else x
        return shapes.with_roles(x, self.sparse_dim, self.feature_dim)

    def _limits(self) -> tuple[Number, Number]:
        given = {name for name in ("mean", "stddev", "bound", "minval", "maxval") if getattr(self, name) is not None}
        if self.maxval is not None and given <= {"minval", "maxval"}:
            return _or(self.minval, 0), self.maxval
        if given - {"mean"} not in ({"bound"}, {"stddev"}):
            raise UserError("A uniform distribution needs either minval and maxval, or bound, or mean and stddev.")
        mean, reach = _or(self.mean, 0), _or(self.bound, math.sqrt(3) * _or(self.stddev, 0))
        return mean - reach, mean + reach


@layer("rand_int")
class RandomInteger(Layer):
    """Integers from `minval` up to, but without, `maxval`.

    Example: {"class": "rand_int", "shape": [batch_dim], "maxval": 10}
    """

    shape: Sequence[int | Dim]
    maxval: Value | int
    minval: Value | int = 0
    dtype: Literal["int32", "int64"] = "int32"
    sparse_dim: Dim | None = None
    seed: int | None = None
    """Stands in for the layer's name, so that layers with one seed draw the same."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        donors = [limit for limit in (self.minval, self.maxval) if isinstance(limit, Value)]
        draw = _drawing(ctx, self.shape, donors, "uniform", self.seed, static=False)
        return shapes.with_roles(_uniform(draw, self.minval, self.maxval, self.dtype), self.sparse_dim, None)


def _any_state(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**62, size=shape)


def _or(given: Number | None, default: Number) -> Number:
    return default if given is None else given


def _drawing(
    ctx: Context,
    shape: shapes.Shape,
    donors: Sequence[Value],
    distribution: Distribution,
    seed: object,
    *,
    static: bool,
) -> Callable[[], Value]:
    """Each call of the result gives other standard draws."""
    with blame(option="shape"):
        extents = shapes.extents_of(ctx, shape, donors)
    source = ctx.scope.context(ctx.name)
    source.path = ctx.path if seed is None else f"seed {seed}"

    def draw() -> Value:
        x = source.random(extents, distribution)
        if not static:
            return x
        op = x.wire.node.op
        assert isinstance(op, sources.Random)
        fixed = ops.constant(zlib.crc32(str(ctx.config.typed_value("random_seed")).encode()), dtype="int64")
        return bind(op, fixed, *(extent.size for extent in extents), new=extents)

    return draw


def _uniform(draw: Callable[[], Value], low: Number, high: Number, dtype: str) -> Value:
    if not (isinstance(low, Value) or isinstance(high, Value) or low < high):
        raise UserError(f"There is nothing to draw from {low} up to {high}. Make the upper limit the larger.")
    exact = "float64" if "int" in dtype else dtype
    low, high = (ops.cast(x, exact) if isinstance(x, Value) else x for x in (low, high))
    share = ops.cast(draw(), exact)
    if "int" not in dtype:
        return share * (high - low) + low
    # One draw has too few digits to reach every integer of a wide range.
    share = share + _FLOAT32_RESOLUTION * ops.cast(draw(), exact)
    return ops.cast(ops.elementwise("floor", share * (high - low)) + low, dtype)
