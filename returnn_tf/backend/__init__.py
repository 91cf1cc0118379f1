"""Lowering: from primitives to TensorFlow ops, in whichever TensorFlow context is current."""

from returnn_tf.backend import lowerings  # noqa: F401
from returnn_tf.backend.walk import Environment, lower

__all__ = ["Environment", "lower"]
