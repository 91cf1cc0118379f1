"""What transducer configs import: the full-sum loss, and a first alignment."""

from __future__ import annotations

import math

from returnn_tf.compat.tf1 import Tensor, tf
from returnn_tf.compat.tf_helpers import where_bc

_LEAST_LOG_PROB = -1e6  # the recursion subtracts sums of these, so they must be finite


def rnnt_loss(
    acts: Tensor, labels: Tensor, input_lengths: Tensor, label_lengths: Tensor, blank_label: int = 0
) -> Tensor:
    """[B]: minus the log of the sum over all alignments (Graves, 2012). It is 0 for a sequence without frames.

    `acts` [B, T, U + 1, V] are logits or log-probabilities, and `labels` is [B, U].
    """
    acts, places = tf.convert_to_tensor(acts), tf.shape(acts)[2]
    tf.debugging.assert_less(label_lengths, places, "rnnt_loss needs one more position than there are labels")
    labels = tf.pad(tf.cast(labels, tf.int32), [[0, 0], [0, places]])[:, :places]
    labels = where_bc(tf.sequence_mask(label_lengths, places), labels, blank_label)
    classes = tf.pad(labels, [[0, 0], [0, 1]], constant_values=blank_label)
    tf.debugging.assert_equal((classes >= 0) & (classes < tf.shape(acts)[3]), True, "rnnt_loss has a label of no class")
    # Only two of the V scores at each point matter, so the softmax is never written out.
    shape = tf.shape(acts, tf.int64)
    starts = tf.reshape(tf.range(tf.reduce_prod(shape[:3])) * shape[3], shape[:3])
    wanted = tf.stack([starts + blank_label, starts + tf.cast(labels[:, None], tf.int64)], -1)
    pairs = tf.gather(tf.reshape(acts, [-1]), wanted)  # with batch_dims, TensorFlow 2.15 fails on a batch of no frames
    pairs = tf.maximum(pairs - tf.reduce_logsumexp(acts, -1, keepdims=True), _LEAST_LOG_PROB)

    fixed = tf.stop_gradient(pairs)
    total, shares = _forward_backward(tf.cast(fixed, tf.float64), input_lengths, label_lengths)
    gradient_only = tf.reduce_sum(tf.cast(shares, acts.dtype) * (pairs - fixed), [1, 2, 3])
    return -(tf.cast(total, acts.dtype) + gradient_only)


def _forward_backward(pairs: Tensor, frames: Tensor, label_counts: Tensor) -> tuple[Tensor, Tensor]:
    """[B, T, U + 1, (blank, label)] -> the log of the sum over all paths, and each arc's share of it.

    Within one frame a path only emits labels, so all positions of a frame follow from one cumulative sum.
    """
    # Time comes first, with one more frame of padding, as tf.scan needs at least one.
    blank, label = tf.unstack(tf.pad(tf.transpose(pairs, [3, 1, 0, 2]), [[0, 0], [0, 1], [0, 0], [0, 0]]), 2)
    is_real = (tf.range(tf.shape(blank)[0])[:, None] < tf.cast(frames, tf.int32))[:, :, None]
    climb = tf.cumsum(label, -1, exclusive=True)  # from position 0 up to each
    start, end = (
        tf.one_hot(at, tf.shape(blank)[2], 0.0, -math.inf) for at in (tf.zeros_like(label_counts), label_counts)
    )
    start, end = (tf.ensure_shape(tf.cast(x, tf.float64), blank.shape[1:]) for x in (start, end))

    def arrivals(entering: Tensor, climbed: Tensor) -> Tensor:
        return climbed + tf.math.cumulative_logsumexp(entering - climbed, -1)

    def retreat(later: Tensor, frame: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        real, leaving, climbed = frame
        return where_bc(
            real, tf.math.cumulative_logsumexp(climbed + leaving + later, -1, reverse=True) - climbed, later
        )

    left = tf.scan(lambda entering, frame: arrivals(entering, frame[1]) + frame[0], (blank, climb), start)
    before = arrivals(tf.concat([start[None], left[:-1]], 0), climb)
    rest = tf.scan(retreat, (is_real, blank, climb), end, reverse=True)
    total = where_bc(is_real[0, :, 0], rest[0, :, 0], 0)
    above = tf.pad(rest[:-1, :, 1:], [[0, 0], [0, 0], [0, 1]], constant_values=-math.inf)
    through = before[:-1] + tf.stack([blank[:-1] + rest[1:], label[:-1] + above]) - total[:, None]
    return total, tf.transpose(where_bc(is_real[:-1], tf.exp(through), 0), [2, 1, 3, 0])


def get_rnnt_linear_aligned_output(
    input_lens: Tensor,
    targets: Tensor,
    target_lens: Tensor,
    blank_label_idx: int,
    pad_value: int = 0,
    targets_consume_time: bool = False,
) -> tuple[Tensor, Tensor]:
    """The targets, spread evenly among blanks, and the lengths of those rows. Targets that do not fit are dropped."""
    lengths = input_lens if targets_consume_time else input_lens + target_lens
    counts = tf.minimum(target_lens, lengths)[:, None]
    ranks, longest = tf.range(1, tf.shape(targets)[1] + 1), tf.maximum(tf.reduce_max(lengths), 0)
    places = (2 * ranks * (lengths[:, None] + 1) - (counts + 1)) // (2 * (counts + 1))
    chosen = tf.one_hot(where_bc(ranks <= counts, places, -1), longest, dtype=targets.dtype)  # [B, U, T]
    aligned = blank_label_idx + tf.reduce_sum(chosen * (targets - blank_label_idx)[:, :, None], 1)
    return where_bc(tf.sequence_mask(lengths, longest), aligned, pad_value), lengths
