"""A linear projection that skips padding."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.native import library
from returnn_tf.native.library import Gradients, optional, unless_absent


def masked_linear(
    x: tf.Tensor, w: tf.Tensor, b: tf.Tensor | None, mask: tf.Tensor | None, *, native: bool
) -> tf.Tensor:
    """x [..., F] @ w [F, G] + b [G] where the boolean mask, which broadcasts to [...], is set, and 0 elsewhere.

    Masked rows of x, and of the gradient of the result, reach no result and no gradient.
    """
    if native:
        return affine(x, w, b, mask=mask)
    y = tf.tensordot(_masked(x, mask), w, 1)
    return _masked(y if b is None else y + b, mask)


def _masked(rows: tf.Tensor, mask: tf.Tensor | None) -> tf.Tensor:
    return rows if mask is None else tf.where(tf.expand_dims(mask, -1), rows, 0)


def affine(
    x: tf.Tensor,
    w: tf.Tensor,
    b: tf.Tensor | None = None,
    addend: tf.Tensor | None = None,
    mask: tf.Tensor | None = None,
    packed: tf.Tensor | None = None,
    packed_transposed: tf.Tensor | None = None,
) -> tf.Tensor:
    """addend [..., G] + the native `masked_linear`. What `pack` gave spares it, and its gradient, laying w out."""
    return library.ops().masked_linear(
        x, w, optional(b), optional(addend), optional(mask, tf.bool), optional(packed), optional(packed_transposed)
    )


def pack(w: tf.Tensor, *, transposed: bool) -> tf.Tensor:
    return library.ops().pack_weights(w, transposed)


def weight_gradients(d_y: tf.Tensor, x: tf.Tensor, mask: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
    d_w, d_b = library.ops().masked_linear_weight_grad(d_y, x, optional(mask, tf.bool))
    return d_w, d_b


@tf.RegisterGradient("MaskedLinear")
def _masked_linear_gradient(op: tf.Operation, d_y: tf.Tensor) -> Gradients:
    x, w, b, addend, mask, _, packed = op.inputs
    d_x = library.ops().masked_linear_input_grad(d_y, w, mask, packed)
    d_w, d_b = weight_gradients(d_y, x, mask)
    return [d_x, d_w, unless_absent(b, d_b), unless_absent(addend, d_y), None, None, None]


tf.no_gradient("PackWeights")
