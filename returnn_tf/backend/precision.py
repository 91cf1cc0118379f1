"""Mixed precision: products and convolutions take bfloat16 operands. Parameters and all other ops stay in float32."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf

from returnn_tf.backend.tensor import Named
from returnn_tf.graph.primitives.arithmetic import Dot, Linear
from returnn_tf.graph.primitives.windows import Convolve

PRODUCTS = (Dot, Linear, Convolve)


def in_bfloat16(product: Callable[..., Named], operands: Sequence[Named]) -> Named:
    """bfloat16 has the range of float32, so the loss needs no scaling."""
    result = product(*(_cast(x, tf.float32, tf.bfloat16) for x in operands))
    return _cast(result, tf.bfloat16, tf.float32)


def _cast(x: Named, source: tf.DType, target: tf.DType) -> Named:
    return Named(tf.cast(x.tensor, target), x.dims) if x.tensor.dtype == source else x
