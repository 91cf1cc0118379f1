"""A linear projection that skips padding."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.native import library


def masked_linear(
    x: tf.Tensor, w: tf.Tensor, b: tf.Tensor | None, mask: tf.Tensor | None, *, native: bool
) -> tf.Tensor:
    """x [..., F] @ w [F, G] + b [G] where the boolean mask [...] is set, and 0 elsewhere.

    Masked rows of x, and of the gradient of the result, reach no result and no gradient.
    """
    if native:
        b = tf.zeros(tf.shape(w)[1:]) if b is None else b
        mask = tf.ones(tf.shape(x)[:-1], tf.bool) if mask is None else mask
        return library.ops().masked_linear(x, w, b, mask)
    y = tf.tensordot(_masked(x, mask), w, 1)
    return _masked(y if b is None else y + b, mask)


def _masked(rows: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return rows if mask is None else tf.where(tf.expand_dims(mask, -1), rows, 0)


@tf.RegisterGradient("MaskedLinear")
def _masked_linear_gradient(op: tf.Operation, d_y: tf.Tensor) -> list[tf.Tensor | None]:
    x, w, _, mask = op.inputs
    ops = library.ops()
    return [ops.masked_linear_input_grad(d_y, w, mask), *ops.masked_linear_weight_grad(d_y, x, mask), None]
