"""Sums and maxima over the alignments of label sequences to frames, with a blank between labels.

Both functions take log_probs [B, T, V], which need not be normalised, their lengths `frames` [B], and labels [B, U]
with their lengths. Without `label_loop`, each label takes exactly one frame and equal neighbours need no blank (RNA).
The last result, alignable [B], tells whether any path has a score above -inf. If none has, the other results are 0.
"""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from returnn_tf.native import library
from returnn_tf.native.trellis import Trellis

Results = tuple[tf.Tensor, tf.Tensor, tf.Tensor]

tf.no_gradient("CtcViterbi")


def ctc_loss(
    log_probs: tf.Tensor,
    frames: tf.Tensor,
    labels: tf.Tensor,
    label_counts: tf.Tensor,
    *,
    blank: int,
    label_loop: bool,
    native: bool,
) -> Results:
    """-> loss [B], occupancy [B, T, V], alignable [B].

    The loss is -log of the sum over all paths, and its gradient is -occupancy. The occupancy has no gradient.
    """

    @tf.custom_gradient
    def stock(scores: tf.Tensor) -> tuple[Results, Callable[..., tf.Tensor]]:
        results = Trellis(scores, frames, labels, label_counts, blank, label_loop).full_sum()
        return results, lambda d_loss, *_: _gradient(results[1], d_loss)

    if native:
        loss, occupancy, alignable = library.ops().ctc_full_sum(
            log_probs, frames, labels, label_counts, blank, label_loop
        )
    else:
        loss, occupancy, alignable = stock(log_probs)
    return loss, tf.stop_gradient(occupancy), alignable


def ctc_align(
    log_probs: tf.Tensor,
    frames: tf.Tensor,
    labels: tf.Tensor,
    label_counts: tf.Tensor,
    *,
    blank: int,
    label_loop: bool,
    native: bool,
) -> Results:
    """-> the best path [B, T] (0 on padding), its log probability [B], alignable [B]. There is no gradient."""
    arguments = (tf.stop_gradient(log_probs), frames, labels, label_counts, blank, label_loop)
    path, score, alignable = library.ops().ctc_viterbi(*arguments) if native else Trellis(*arguments).best_path()
    return path, score, alignable


def _gradient(occupancy: tf.Tensor, d_loss: tf.Tensor) -> tf.Tensor:
    return tf.negative(d_loss)[:, None, None] * occupancy


@tf.RegisterGradient("CtcFullSum")
def _full_sum_gradient(op: tf.Operation, d_loss: tf.Tensor, *_: tf.Tensor) -> list[tf.Tensor | None]:
    return [_gradient(op.outputs[1], d_loss), *[None] * 5]
