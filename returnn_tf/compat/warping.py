"""The random warping of spectrograms that some versions of SpecAugment have."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from returnn_tf.compat.tf1 import Tensor, tf

Pair = float | Sequence[float]  # for the height and the width, or one for both


def create_random_warp_flow_2d(shape: Tensor, std: Pair, scale: Pair = 10.0, blur_std: float = 2.0) -> Tensor:
    """[B, H, W, 2]: noise on a grid that is `scale` times coarser, blurred there, and interpolated."""
    shape = tf.convert_to_tensor(shape)
    coarse = tf.maximum(tf.cast(tf.cast(shape[1:], tf.float32) / np.asarray(scale, np.float32), tf.int32), 1)
    noise = tf.random.normal([shape[0], coarse[0], coarse[1], 2]) * np.asarray(std, np.float32)
    if blur_std:
        reach = math.ceil(3 * blur_std)
        bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / blur_std) ** 2)
        kernel = np.outer(bell, bell)[:, :, None, None].repeat(2, axis=2) / bell.sum() ** 2
        noise = tf.nn.depthwise_conv2d(noise, kernel.astype(np.float32), [1, 1, 1, 1], "SAME")
    return tf.image.resize(noise, shape[1:])


def dense_image_warp(image: Tensor, flow: Tensor, name: str | None = None) -> Tensor:
    """result[b, y, x] = image[b, (y, x) - flow[b, y, x]], interpolated, and held at the edges."""
    height, width = tf.shape(image)[1], tf.shape(image)[2]
    pixels = tf.reshape(image, [tf.shape(image)[0], height * width, tf.shape(image)[3]])
    rows = _neighbours(tf.range(height)[:, None], flow[..., 0], height)
    columns = _neighbours(tf.range(width), flow[..., 1], width)
    corners = [
        tf.gather(pixels, y * width + x, batch_dims=1) * (of_y * of_x)[..., None]
        for y, of_y in rows
        for x, of_x in columns
    ]
    return tf.ensure_shape(tf.add_n(corners), image.shape, name)


def _neighbours(own: Tensor, shift: Tensor, size: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The two positions around `own - shift`, each with its weight."""
    wanted = tf.clip_by_value(tf.cast(own, shift.dtype) - shift, 0, tf.cast(size - 1, shift.dtype))
    below, share = tf.cast(wanted, tf.int32), wanted - tf.floor(wanted)
    return [(below, 1 - share), (tf.minimum(below + 1, size - 1), share)]
