"""RETURNN's helper functions on tensors."""

from __future__ import annotations

import math

from returnn_tf.compat.tf1 import Tensor, tf


def safe_log(x: Tensor, eps: float = 1e-20, use_fake_grad: bool = True) -> Tensor:
    """The logarithm, with anything below `eps` taken as `eps`. With `use_fake_grad` a gradient passes that limit."""
    x = tf.convert_to_tensor(x)
    return tf.math.log(
        tf.compat.v2.where(x < eps, eps + (x - tf.stop_gradient(x)), x) if use_fake_grad else tf.maximum(x, eps)
    )


def safe_exp(x: Tensor, eps: float = 1e-20) -> Tensor:
    """The exponential, kept between `eps` and 1 / `eps`."""
    return tf.exp(tf.clip_by_value(x, math.log(eps), -math.log(eps)))


def where_bc(condition: Tensor, x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    return tf.compat.v2.where(condition, x, y, name=name)
