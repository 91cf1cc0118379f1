"""Lowerings of the primitives that change a gradient."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.backward import FilterGradient, ScaleGradient


def _with_gradient(x: Named, change: Callable[[tf.Tensor], tf.Tensor]) -> Named:
    def forward(tensor: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        return tf.identity(tensor), lambda gradient: change(tf.convert_to_tensor(gradient))

    return Named(tf.custom_gradient(forward)(x.tensor), x.dims)


@lowering(ScaleGradient)
def _scale_gradient(op: ScaleGradient, _: Environment, x: Named) -> Named:
    def change(gradient: tf.Tensor) -> tf.Tensor:
        changed = op.scale * gradient
        if op.shift:
            total = 1 if op.summed is None else tf.reduce_sum(tf.abs(gradient), x.axis(op.summed), keepdims=True)
            changed += op.shift * total
        if op.limited is None:
            return changed
        limit = tf.reduce_max(tf.abs(gradient), x.axis(op.limited), keepdims=True)
        return tf.minimum(tf.maximum(changed, -limit), limit)

    return _with_gradient(x, change)


@lowering(FilterGradient)
def _filter_gradient(op: FilterGradient, _: Environment, x: Named) -> Named:
    def change(gradient: tf.Tensor) -> tf.Tensor:
        passes = tf.reduce_all(tf.square(gradient) < op.threshold, [x.axis(dim) for dim in op.dims], keepdims=True)
        return tf.where(passes, gradient, tf.zeros([], gradient.dtype))

    return _with_gradient(x, change)
