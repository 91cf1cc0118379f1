"""The Levenshtein distance between padded label sequences."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.native import library
from returnn_tf.native.checks import checked_lengths

tf.no_gradient("PaddedEditDistance")


def edit_distance(a: tf.Tensor, a_counts: tf.Tensor, b: tf.Tensor, b_counts: tf.Tensor, *, native: bool) -> tf.Tensor:
    """a [B, M] and b [B, N] with their lengths [B] -> [B], all int32."""
    if native:
        return library.ops().padded_edit_distance(a, a_counts, b, b_counts)
    distances = tf.edit_distance(_sparse(a, a_counts, "a_counts"), _sparse(b, b_counts, "b_counts"), normalize=False)
    return tf.ensure_shape(tf.cast(distances[:-1], tf.int32), a.shape[:1])


def _sparse(labels: tf.Tensor, counts: tf.Tensor, name: str) -> tf.SparseTensor:
    """With one more row, since tf.edit_distance refuses an empty batch."""
    width = tf.shape(labels)[1]
    positions = tf.where(tf.sequence_mask(checked_lengths(name, counts, width), width))
    shape = tf.shape(labels, tf.int64) + tf.constant([1, 0], tf.int64)
    return tf.SparseTensor(positions, tf.gather_nd(labels, positions), shape)
