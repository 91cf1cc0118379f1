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
    log: tf.Tensor | None = None,
) -> tf.Tensor:
    """addend [..., G] + the native `masked_linear`.

    What `pack` gave spares it, and its gradient, laying w out. With an entry of a `gradient_log`, the gradients of w
    and b come from that log instead.
    """
    others = map(optional, (packed, packed_transposed, log))
    return library.ops().masked_linear(x, w, optional(b), optional(addend), optional(mask, tf.bool), *others)


def pack(w: tf.Tensor, *, transposed: bool) -> tf.Tensor:
    return library.ops().pack_weights(w, transposed)


def gradient_log(w: tf.Tensor, b: tf.Tensor | None, steps: tf.Tensor | int) -> tf.Tensor:
    """A list with an entry for each step of a loop, which `next_entry` takes off.

    The entries are empty. But the gradient of each is its step's rows of x and d_y, and the gradient of the list joins
    those. So the gradient of w is one product after the loop, and not a sum of one matrix for each step.
    """
    empty, shape = library.ops().open_gradient_log(w, optional(b)), [-1, sum(w.shape)]
    empty.set_shape([None, shape[1]])
    return tf.raw_ops.TensorListSplit(tensor=empty, element_shape=shape, lengths=tf.zeros([steps], tf.int64))


def next_entry(log: tf.Tensor, width: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The rest of the log, and the entry."""
    rest, entry = tf.raw_ops.TensorListPopBack(input_handle=log, element_shape=[-1, width], element_dtype=tf.float32)
    return rest, entry


@tf.RegisterGradient("MaskedLinear")
def _masked_linear_gradient(op: tf.Operation, d_y: tf.Tensor) -> Gradients:
    (x, w, b, addend, mask, _, packed, log), ops = op.inputs, library.ops()
    d_x, d_addend = ops.masked_linear_input_grad(d_y, w, mask, packed), unless_absent(addend, d_y)
    if log.shape.rank == 2:
        return [d_x, None, None, d_addend, None, None, None, ops.log_for_weight_grad(d_y, x, mask)]
    d_w, d_b = ops.masked_linear_weight_grad(d_y, x, mask)
    return [d_x, d_w, unless_absent(b, d_b), d_addend, None, None, None, None]


@tf.RegisterGradient("OpenGradientLog")
def _logged_gradient(op: tf.Operation, log: tf.Tensor) -> Gradients:
    w, b = op.inputs
    d_w, d_b = library.ops().logged_weight_grad(log, w)
    return [d_w, unless_absent(b, d_b)]


tf.no_gradient("PackWeights")
