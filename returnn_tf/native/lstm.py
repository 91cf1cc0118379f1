"""The LSTM recurrence. Along 4n, the gates are ordered: cell input, input, forget, output."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.native import library
from returnn_tf.native.library import Gradients, or_zeros, unless_absent


def lstm(
    x: tf.Tensor, w: tf.Tensor, y0: tf.Tensor, c0: tf.Tensor, mask: tf.Tensor, *, step: int, native: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """x [T, B, 4n], w [n, 4n], y0 and c0 [B, n], mask [T, B] of 0.0 and 1.0 -> y [T, B, n], the last c [B, n].

    `x` is already projected. A negative `step` runs backwards. On a masked frame y is 0 and the state carries over.
    """
    if native:
        y, _, _, last_c = library.ops().native_lstm2(x, w, y0, c0, mask, 0, step)
        return y, last_c
    x, w, y0, c0, mask = map(tf.convert_to_tensor, (x, w, y0, c0, mask))
    return _stock_lstm(x, w, y0, c0, mask, step)


def lstm_step(x: tf.Tensor, w: tf.Tensor, y0: tf.Tensor, c0: tf.Tensor, *, native: bool) -> tuple[tf.Tensor, tf.Tensor]:
    """One frame: x [B, 4n], w [n, 4n], y0 and c0 [B, n] -> y and c [B, n]."""
    if native:
        x = tf.expand_dims(x, 0)
        y, c = lstm(x, w, y0, c0, tf.ones(tf.shape(x)[:2]), step=1, native=True)
        return tf.squeeze(y, 0), c
    candidate, input_gate, forget_gate, output_gate = tf.split(x + tf.matmul(y0, w), 4, axis=1)
    c = tf.sigmoid(forget_gate) * c0 + tf.sigmoid(input_gate) * tf.tanh(candidate)
    return tf.sigmoid(output_gate) * tf.tanh(c), c


def _stock_lstm(
    x: tf.Tensor, w: tf.Tensor, y0: tf.Tensor, c0: tf.Tensor, mask: tf.Tensor, step: int
) -> tuple[tf.Tensor, tf.Tensor]:
    frames = tf.shape(x)[0]
    is_real = tf.not_equal(mask, 0)[:, :, None]
    if abs(step) != 1:
        distance = tf.range(frames) if step > 0 else tf.range(frames - 1, -1, -1)
        is_real &= tf.equal(distance % abs(step), 0)[:, None, None]
    # One more frame, which is masked, spares the loop and its gradient the case of no frames.
    one_more = [[0, 1], [0, 0], [0, 0]]
    inputs = tf.TensorArray(x.dtype, frames + 1).unstack(tf.pad(tf.where(is_real, x, 0), one_more))
    is_real = tf.pad(is_real, one_more)

    def advance(
        i: tf.Tensor, y: tf.Tensor, c: tf.Tensor, outputs: tf.TensorArray
    ) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, tf.TensorArray]:
        t = i if step > 0 else frames - i
        real = tf.gather(is_real, t)
        new_y, new_c = lstm_step(inputs.read(t), w, y, c, native=False)
        y, c = tf.where(real, new_y, y), tf.where(real, new_c, c)
        outputs = outputs.write(t, tf.where(real, y, 0))
        return i + 1, tf.ensure_shape(y, y0.shape), tf.ensure_shape(c, c0.shape), outputs

    start = (0, y0, c0, tf.TensorArray(x.dtype, frames + 1))
    _, _, last_c, outputs = tf.while_loop(lambda i, *_: i <= frames, advance, start)
    y = outputs.stack()[:-1]
    y.set_shape(x.shape[:2].concatenate(w.shape[:1]))
    return y, last_c


@tf.RegisterGradient("NativeLstm2")
def _lstm_gradient(
    op: tf.Operation, d_y: tf.Tensor, _d_c: tf.Tensor, _d_gates: tf.Tensor, d_last_c: tf.Tensor
) -> Gradients:
    y, c, gates, last_c = op.outputs
    d_y, d_last_c = or_zeros(d_y, y), or_zeros(d_last_c, last_c)
    # The gradient reads only the shape of x. With the gates in its place, x need not be kept.
    gradients = library.ops().grad_of_native_lstm2(gates, *op.inputs[1:], y, c, gates, d_y, d_last_c)
    return [*gradients, None, None, None]


@tf.RegisterGradient("TapedLstm")
def _taped_lstm_gradient(op: tf.Operation, d_y: tf.Tensor, d_last_c: tf.Tensor, *_: tf.Tensor) -> Gradients:
    (y, last_c, *tape), ops = op.outputs, library.ops()
    d_outputs = or_zeros(d_y, y), or_zeros(d_last_c, last_c)
    d_terms, d_w_in, d_b, d_w, *d_rows = ops.taped_lstm_grad(*op.inputs, y, *tape, *d_outputs)
    d_x = ops.taped_lstm_input_grad(*op.inputs, d_terms)
    d_states = (
        tf.reduce_sum(rows, 0, keepdims=True) if state.shape[0] == 1 else rows
        for state, rows in zip(op.inputs[5:7], d_rows, strict=True)
    )
    return [d_x, None, d_w_in, unless_absent(op.inputs[3], d_b), d_w, *d_states, None, None, None]
