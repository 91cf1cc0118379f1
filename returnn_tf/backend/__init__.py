"""Lowering: from primitives to TensorFlow ops, in whichever TensorFlow context is current."""

from returnn_tf.backend import arithmetic, layout, loops, opaque, sequences, sources, windows  # noqa: F401
from returnn_tf.backend.lowering import Environment, lower

__all__ = ["Environment", "lower"]
