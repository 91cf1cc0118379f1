"""Lowerings of the values that the program around an exported graph supplies."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.outside import Given, StateLengths


@lowering(Given)
@lowering(StateLengths)
def _supplied(op: Given | StateLengths, environment: Environment) -> Named:
    return Named(tf.convert_to_tensor(environment.feed(op)), op.data.dims)
