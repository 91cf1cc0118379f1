"""The checks of the native kernels, for the stock forms."""

from __future__ import annotations

import tensorflow as tf


def checked(value: tf.Tensor, is_valid: tf.Tensor, message: str) -> tf.Tensor:
    """`value`, which can only be computed if all of `is_valid` is true."""
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(is_valid), [message, value])]):
        return tf.identity(value)


def checked_lengths(name: str, lengths: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
    is_valid = tf.greater_equal(lengths, 0) & tf.less_equal(lengths, limit)
    return checked(lengths, is_valid, f"{name} must lie between 0 and the padded length.")
