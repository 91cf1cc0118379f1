"""The CTC recursions in stock TensorFlow ops."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from returnn_tf.native.checks import checked, checked_lengths

IMPOSSIBLE = -math.inf
MOVES = (0, 1, 2)  # how many states a path may advance in one frame


class Trellis:
    """The S = 2U + 1 states of each sequence: blank, label, blank, ..., blank. Paths start from state 0.

    Scores are float64, since they add up over thousands of frames. Time comes first, and has one more frame of
    padding, since tf.scan needs at least one.
    """

    def __init__(
        self,
        log_probs: tf.Tensor,
        frames: tf.Tensor,
        labels: tf.Tensor,
        label_counts: tf.Tensor,
        blank: int,
        label_loop: bool,
    ) -> None:
        self.log_probs = tf.stop_gradient(log_probs)
        self.batch, time, self.classes = tf.unstack(tf.shape(log_probs), 3)
        frames = checked_lengths("frames", frames, time)
        self.last_state = 2 * checked_lengths("label_counts", label_counts, tf.shape(labels)[1])
        state = tf.range(2 * tf.shape(labels)[1] + 1)
        is_label = tf.equal(state % 2, 1) & (state < self.last_state[:, None])

        labels = tf.gather(tf.pad(labels, [[0, 0], [0, 1]]), state // 2, axis=1)
        self.labels = self._checked_labels(labels, is_label, blank)  # [B, S]
        differs = tf.not_equal(self.labels, tf.roll(self.labels, 2, axis=1))
        is_state = state <= self.last_state[:, None]
        can_stay = is_state if label_loop else is_state & ~is_label
        self.can_enter = tf.stack([can_stay, is_state, is_label & differs if label_loop else is_label])  # [3, B, S]
        self.start = _log(tf.broadcast_to(tf.equal(state, 0), tf.shape(self.labels)))
        self.end = _log(is_state & (state >= self.last_state[:, None] - 1))

        self.is_real = (tf.range(time + 1)[:, None] < frames)[:, :, None]  # [T + 1, B, 1]
        emissions = tf.gather(tf.pad(self.log_probs, [[0, 0], [0, 1], [0, 0]]), self.labels, axis=2, batch_dims=1)
        self.emissions = tf.cast(tf.transpose(emissions, [1, 0, 2]), tf.float64)  # [T + 1, B, S]

    def full_sum(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """-> loss [B], occupancy [B, T, V], alignable [B]."""
        forward = self._forward(tf.reduce_logsumexp)
        total = tf.reduce_logsumexp(forward[-1] + self.end, axis=1)
        alignable = tf.not_equal(total, IMPOSSIBLE)

        def retreat(rest: tf.Tensor, frame: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            is_real, emission = frame
            entering = tf.where(self.can_enter, rest + emission, IMPOSSIBLE)
            leaving = tf.stack([_shifted(entering[move], -move) for move in MOVES])
            return tf.where(is_real, tf.reduce_logsumexp(leaving, axis=0), rest)

        rest = tf.scan(retreat, (self.is_real, self.emissions), self.end, reverse=True)[1:]
        shares = tf.where(self.is_real[:-1] & alignable[:, None], tf.exp(forward[:-1] + rest - total[:, None]), 0)
        return self._finish(-total, alignable), self._sum_by_class(shares), alignable

    def best_path(self) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """-> path [B, T], score [B], alignable [B]."""
        forward = self._forward(tf.reduce_max)
        ends = forward[-1] + self.end
        score = tf.reduce_max(ends, axis=1)
        alignable = tf.not_equal(score, IMPOSSIBLE)
        ends_in_label = _at(ends, self.last_state) < score

        def retreat(state: tf.Tensor, frame: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            is_real, before = frame
            move = _at(tf.argmax(self._entering(before), axis=0, output_type=tf.int32), state)
            return tf.where(is_real[:, 0], state - move, state)

        before = tf.concat([self.start[None], forward[:-1]], axis=0)
        last = self.last_state - tf.cast(ends_in_label, tf.int32)
        states = tf.scan(retreat, (self.is_real, before), last, reverse=True)[1:]
        path = tf.gather(self.labels, tf.transpose(states), batch_dims=1)
        path = tf.where(tf.transpose(self.is_real[:-1, :, 0] & alignable), path, 0)
        return tf.ensure_shape(path, self.log_probs.shape[:2]), self._finish(score, alignable), alignable

    def _checked_labels(self, labels: tf.Tensor, is_label: tf.Tensor, blank: int) -> tf.Tensor:
        blank = checked(blank, tf.less(blank, self.classes) & (blank >= 0), "blank must be one of the classes.")
        labels = tf.where(is_label, labels, blank)
        is_valid = (labels >= 0) & (labels < self.classes) & (~is_label | tf.not_equal(labels, blank))
        return checked(labels, is_valid, "each label must be one of the classes and not the blank.")

    def _entering(self, before: tf.Tensor) -> tf.Tensor:
        return tf.where(self.can_enter, tf.stack([_shifted(before, move) for move in MOVES]), IMPOSSIBLE)

    def _forward(self, combine: Callable[..., tf.Tensor]) -> tf.Tensor:
        """[T + 1, B, S]: all paths up to and including each frame, combined. Padding repeats the last frame."""

        def advance(before: tf.Tensor, frame: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            is_real, emission = frame
            return tf.where(is_real, combine(self._entering(before), axis=0) + emission, before)

        return tf.scan(advance, (self.is_real, self.emissions), self.start)

    def _sum_by_class(self, shares: tf.Tensor) -> tf.Tensor:
        """[T, B, S] -> [B, T, V]."""
        shares = tf.cast(tf.transpose(shares, [1, 2, 0]), self.log_probs.dtype)
        slots = tf.range(self.batch)[:, None] * self.classes + self.labels
        sums = tf.math.unsorted_segment_sum(shares, slots, self.batch * self.classes)
        sums = tf.transpose(tf.reshape(sums, [self.batch, self.classes, tf.shape(shares)[2]]), [0, 2, 1])
        return tf.ensure_shape(sums, self.log_probs.shape)

    def _finish(self, score: tf.Tensor, alignable: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.where(alignable, score, 0), self.log_probs.dtype)


def _log(is_possible: tf.Tensor) -> tf.Tensor:
    return tf.math.log(tf.cast(is_possible, tf.float64))


def _shifted(scores: tf.Tensor, move: int) -> tf.Tensor:
    """result[:, s] = scores[:, s - move]."""
    padded = tf.pad(scores, [[0, 0], [2, 2]], constant_values=IMPOSSIBLE)
    return tf.ensure_shape(padded[:, 2 - move : 2 - move + tf.shape(scores)[1]], scores.shape)


def _at(values: tf.Tensor, state: tf.Tensor) -> tf.Tensor:
    return tf.gather(values, state, batch_dims=1)
