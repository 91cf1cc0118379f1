"""Lowerings of the primitives that make tensors."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.sources import (
    Constant,
    Counter,
    Kept,
    Parameter,
    Positions,
    Random,
    SizeOf,
    Source,
    Stream,
)

_SAMPLERS = {
    "uniform": tf.random.stateless_uniform,
    "normal": tf.random.stateless_normal,
    "truncated_normal": tf.random.stateless_truncated_normal,
}


@lowering(Stream)
@lowering(Kept)
@lowering(Counter)
@lowering(Parameter)
def _fed(op: Source, environment: Environment) -> Named:
    return Named(tf.convert_to_tensor(environment.feed(op)), op.data.dims)


@lowering(Constant)
def _constant(op: Constant, _: Environment) -> Named:
    if op.data.dtype == "string":
        return Named(tf.constant("", shape=[int(dim) for dim in op.data.dims]), op.data.dims)
    array = np.frombuffer(op.content, op.data.dtype).reshape([int(dim) for dim in op.data.dims])
    return Named(tf.constant(array), op.data.dims)


@lowering(Positions)
def _positions(op: Positions, _: Environment, size: Named) -> Named:
    return Named(tf.range(size.as_size(op.dim)), (op.dim,))


@lowering(SizeOf)
def _size_of(op: SizeOf, _: Environment, x: Named) -> Named:
    return Named(tf.convert_to_tensor(x.size(op.dim)), ())


@lowering(Random)
def _random(op: Random, _: Environment, seed: Named, *sizes: Named) -> Named:
    shape = seed.sizes(seed.dims) + [size.as_size(dim) for size, dim in zip(sizes, op.dims, strict=True)]
    key = tf.stack([tf.reduce_min(seed.tensor), tf.constant(op.salt, tf.int64)])
    return Named(_SAMPLERS[op.distribution](tf.cast(shape, tf.int32), key), (*seed.dims, *op.dims))
