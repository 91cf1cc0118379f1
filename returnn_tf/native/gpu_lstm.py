"""The fast LSTMs for a GPU. Each takes and returns what `lstm.lstm` does, for a step of 1 or -1."""

from __future__ import annotations

from collections.abc import Callable, Container

import tensorflow as tf

from returnn_tf.native import library

Kernel = Callable[..., tuple[tf.Tensor, tf.Tensor]]
_CUDNN_GATES = (1, 2, 0, 3)  # input, forget, cell input, output


def cuda_lstm(
    x: tf.Tensor, w: tf.Tensor, y0: tf.Tensor, c0: tf.Tensor, mask: tf.Tensor, *, step: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """The op has a kernel for the GPU once the CUDA library is loaded."""
    y, _, _, last_c = library.ops().native_lstm2(x, w, y0, c0, mask, 0, step)
    return y, last_c


def cudnn_lstm(
    x: tf.Tensor, w: tf.Tensor, y0: tf.Tensor, c0: tf.Tensor, mask: tf.Tensor, *, step: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """cuDNN knows lengths and no masks, so each sequence's real frames move to its front, in the order of work."""
    units, (frames, batch) = w.shape[0], tf.unstack(tf.shape(mask), 2)
    is_real, lengths = tf.not_equal(mask, 0), tf.reduce_sum(mask, axis=0)
    real_before, masked_before = (tf.cumsum(m, exclusive=True, reverse=step < 0) for m in (mask, 1 - mask))
    turns = tf.cast(tf.where(is_real, real_before, lengths + masked_before), tf.int64)
    places = tf.stack([turns, tf.zeros_like(turns) + tf.range(tf.cast(batch, tf.int64))], axis=2)

    # cuDNN takes nothing that is empty, so there is at least one sequence, and each has at least one frame.
    shape = tf.cast(tf.stack([tf.maximum(frames, 1), tf.maximum(batch, 1), 4 * units]), tf.int64)
    more_rows = [0, tf.maximum(1 - batch, 0)]
    packed = tf.scatter_nd(places, tf.where(is_real[:, :, None], x, 0), shape)
    y, _, last_c, *_ = tf.raw_ops.CudnnRNNV3(
        input=tf.ensure_shape(packed, [None, None, 4 * units]),
        input_h=tf.pad(y0, [more_rows, [0, 0]])[None],
        input_c=tf.pad(c0, [more_rows, [0, 0]])[None],
        params=_cudnn_parameters(w),
        sequence_lengths=tf.cast(tf.maximum(tf.pad(lengths, [more_rows]), 1), tf.int32),
    )
    y = tf.where(is_real[:, :, None], tf.gather_nd(y, places), 0)
    last_c = tf.where(lengths[:, None] > 0, last_c[0, :batch], c0)
    return tf.ensure_shape(y, [*x.shape[:2], units]), tf.ensure_shape(last_c, c0.shape)


def _cudnn_parameters(w: tf.Tensor) -> tf.Tensor:
    """Each gate's input weights, then each gate's recurrent weights, all as [outputs, inputs], then 8 biases.

    cuDNN always projects its input. Ours is projected already, so those weights only pick out each gate's part.
    """
    units = w.shape[0]
    by_gate = [tf.split(matrix, 4) for matrix in (tf.eye(4 * units), tf.transpose(w))]
    weights = [tf.reshape(parts[gate], [-1]) for parts in by_gate for gate in _CUDNN_GATES]
    return tf.concat([*weights, tf.zeros([8 * units])], axis=0)


KERNELS: dict[str, Kernel] = {"cuda_lstm": cuda_lstm, "cudnn_lstm": cudnn_lstm}


def gpu_lstm(native_ops: Container[str]) -> Kernel | None:
    return next((kernel for name, kernel in KERNELS.items() if name in native_ops), None)
