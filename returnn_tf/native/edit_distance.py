"""The Levenshtein distance between padded label sequences."""

from __future__ import annotations

import math

import tensorflow as tf

from returnn_tf.native import library
from returnn_tf.native.checks import checked_lengths

tf.no_gradient("PaddedEditDistance")


def edit_distance(a: tf.Tensor, a_counts: tf.Tensor, b: tf.Tensor, b_counts: tf.Tensor, *, native: bool) -> tf.Tensor:
    """a [B, M] and b [B, N] with their lengths [B] -> [B], all int32."""
    if native:
        return library.ops().padded_edit_distance(a, a_counts, b, b_counts)
    a, a_counts, b, b_counts = map(tf.convert_to_tensor, (a, a_counts, b, b_counts))
    a_counts = checked_lengths("a_counts", a_counts, tf.shape(a)[1])
    b_counts = checked_lengths("b_counts", b_counts, tf.shape(b)[1])
    return tf.ensure_shape(_by_diagonals(a, a_counts, b, b_counts), a.shape[:1])


def _by_diagonals(a: tf.Tensor, a_counts: tf.Tensor, b: tf.Tensor, b_counts: tf.Tensor) -> tf.Tensor:
    """Place i of diagonal d is the distance between a[:i] and b[:d - i].

    tf.edit_distance would do, but it runs only on the host, and so does most arithmetic in int32.
    """
    a, b = (tf.cast(tf.pad(labels, [[0, 0], [1, 0]]), tf.int64) for labels in (a, b))  # counted from 1
    places, ends = tf.range(tf.shape(a)[1]), a_counts + b_counts
    steps = tf.reduce_max(ends)

    def shifted(diagonal: tf.Tensor) -> tf.Tensor:
        return tf.pad(diagonal, [[0, 0], [1, 0]], constant_values=math.inf)[:, :-1]

    def advance(d: tf.Tensor, last: tf.Tensor, before: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        opposite = tf.gather(b, tf.clip_by_value(d - places, 0, tf.shape(b)[1] - 1), axis=1)
        replacing = shifted(before) + tf.cast(tf.not_equal(a, opposite), tf.float32)
        best = tf.minimum(tf.minimum(last, shifted(last)) + 1, replacing)
        return d + 1, tf.ensure_shape(tf.where((d <= ends)[:, None], best, last), last.shape), last

    never = tf.fill(tf.shape(a), math.inf)
    first = tf.ensure_shape(tf.where(tf.equal(places, 0), 0.0, never), a.shape)
    _, final, _ = tf.while_loop(lambda d, *_: d <= steps, advance, (1, first, tf.ensure_shape(never, a.shape)))
    return tf.cast(tf.gather(final, a_counts, batch_dims=1), tf.int32)
