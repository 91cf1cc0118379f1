"""Makes the random draws of config code follow from the batch's seed, the layer and the step of each loop.

Such code calls `tf.random.uniform` and its like, whose hidden state no checkpoint holds. While a graph is traced, a
callback gives each of these ops a stateless twin, and hands on the twin's result.
"""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import op_callbacks

_ODD_MULTIPLIER = 6364136223846793005
_owner: ContextVar[str] = ContextVar("owner of random draws", default="")


def _shuffled(key: tf.Tensor, _: tf.DType, x: tf.Tensor) -> tf.Tensor:
    return tf.gather(x, tf.argsort(tf.random.stateless_uniform(tf.shape(x)[:1], key)))


def _samples_shape(shape: tf.Tensor, parameter: tf.Tensor) -> tf.Tensor:
    return tf.concat([shape, tf.shape(parameter, shape.dtype)], 0)


# Op type -> function of (key, type of the result, the op's inputs).
_TWINS: dict[str, Callable[..., tf.Tensor]] = {
    "RandomUniform": lambda key, dtype, shape: tf.random.stateless_uniform(shape, key, dtype=dtype),
    "RandomUniformInt": lambda key, dtype, shape, low, high: tf.random.stateless_uniform(shape, key, low, high, dtype),
    "RandomStandardNormal": lambda key, dtype, shape: tf.random.stateless_normal(shape, key, dtype=dtype),
    "TruncatedNormal": lambda key, dtype, shape: tf.random.stateless_truncated_normal(shape, key, dtype=dtype),
    "Multinomial": lambda key, dtype, logits, count: tf.random.stateless_categorical(logits, count, key, dtype),
    "RandomShuffle": _shuffled,
    "RandomGamma": lambda key, dtype, shape, alpha: tf.random.stateless_gamma(
        _samples_shape(shape, alpha), key, alpha, dtype=dtype
    ),
    "RandomPoissonV2": lambda key, dtype, shape, rate: tf.random.stateless_poisson(
        _samples_shape(shape, rate), key, rate, dtype
    ),
}


@contextmanager
def draws_of(owner: str) -> Iterator[None]:
    """The draws in this block do not depend on how many others are traced before them."""
    token = _owner.set(owner)
    try:
        yield
    finally:
        _owner.reset(token)


@contextmanager
def seeded_draws(seed: tf.Tensor) -> Iterator[None]:
    """For use inside a `tf.function`."""
    counts: Counter[str] = Counter()

    def replace(
        op_type: str, inputs: Sequence[tf.Tensor], attrs: Any, outputs: Sequence[tf.Tensor], *_: Any, **where: Any
    ) -> list[tf.Tensor] | None:
        if op_type not in _TWINS or where.get("graph") is None:
            return None
        owner = _owner.get()
        counts[owner] += 1
        salt = tf.constant(zlib.crc32(f"{owner}#{counts[owner]}".encode()), tf.int64)
        for step in _loop_steps(where["graph"]):
            salt = salt * _ODD_MULTIPLIER + tf.cast(step, tf.int64)
        twin = _TWINS[op_type](tf.stack([seed, salt]), outputs[0].dtype, *inputs)
        twin.set_shape(outputs[0].shape)
        return [twin]

    op_callbacks.add_op_callback(replace)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(replace)


def _loop_steps(graph: tf.Graph | None) -> Iterator[tf.Tensor]:
    """The body and the condition of a `tf.while_loop` are graphs whose first argument counts the steps."""
    while graph is not None:
        if type(graph).__name__ in ("WhileBodyFuncGraph", "WhileCondFuncGraph"):
            yield graph.get_operations()[0].outputs[0]
        graph = getattr(graph, "outer_graph", None)
