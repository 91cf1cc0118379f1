"""RETURNN's helper functions on tensors."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from returnn_tf.compat.tf1 import Tensor, tf


def safe_log(x: Tensor, eps: float = 1e-20, use_fake_grad: bool = True) -> Tensor:
    """The logarithm, with anything below `eps` taken as `eps`. With `use_fake_grad` a gradient passes that limit."""
    x = tf.convert_to_tensor(x)
    return tf.math.log(
        tf.compat.v2.where(x < eps, eps + (x - tf.stop_gradient(x)), x) if use_fake_grad else tf.maximum(x, eps)
    )


def safe_exp(x: Tensor, eps: float = 1e-20) -> Tensor:
    """The exponential, kept between `eps` and 1 / `eps`."""
    return tf.exp(tf.clip_by_value(x, math.log(eps), -math.log(eps)))


def log_sigmoid(x: Tensor) -> Tensor:
    return tf.math.log_sigmoid(x)


def where_bc(condition: Tensor, x: Tensor, y: Tensor, name: str | None = None) -> Tensor:
    return tf.compat.v2.where(condition, x, y, name=name)


def identity(x: Tensor) -> Tensor:
    return x


def to_int32_64(x: Tensor) -> Tensor:
    return x if x.dtype in (tf.int32, tf.int64) else tf.cast(x, tf.int32)


def dot(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """Sums over the last axis of a and the first of b."""
    return tf.tensordot(a, b, [[-1], [-1 if transpose_b else 0]])


def dropout(
    x: Tensor,
    keep_prob: float,
    noise_shape: Sequence[Any] | None = None,
    seed: int | None = None,
    name: str | None = None,
    apply_correction_factor: bool = True,
) -> Tensor:
    """`None` in `noise_shape` is the size of that axis. As for all draws of config code, `seed` has no say."""
    shape = get_shape(x)
    if noise_shape is not None:
        shape = [shape[i - len(noise_shape)] if size is None else size for i, size in enumerate(noise_shape)]
    scaled = x / keep_prob if apply_correction_factor else x
    return where_bc(tf.random.uniform(shape) < keep_prob, scaled, 0, name)


def get_shape(x: Tensor) -> list[Any]:
    """An int for each axis whose size is known, and a tensor for each other."""
    return [get_shape_dim(x, axis) for axis in range(x.shape.rank)]


def get_shape_dim(x: Tensor, axis: int, name: str | None = None) -> Any:
    size = None if x.shape.rank is None else x.shape[axis]
    return tf.shape(x)[axis] if size is None else size


def check_input_dim(x: Tensor, axis: int, dim: Any) -> Tensor:
    check = tf.debugging.assert_equal(tf.shape(x)[axis], dim, f"check_input_dim: the axis {axis} has another size")
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(x)


def moved_order(rank: int, old_axis: int, new_axis: int) -> list[int]:
    order = list(range(rank))
    order.insert(new_axis % rank, order.pop(old_axis))
    return order


def move_axis(x: Tensor, old_axis: int, new_axis: int, name: str | None = None) -> Tensor:
    return tf.transpose(x, moved_order(x.shape.rank, old_axis, new_axis), name=name)


def swapaxes(x: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(x.shape.rank))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return tf.transpose(x, order)


def expand_multiple_dims(x: Tensor, axes: Sequence[int], name: str | None = None) -> Tensor:
    return functools.reduce(tf.expand_dims, sorted(axes), x)


def expand_dims_unbroadcast(x: Tensor, axis: int, dim: Any, name: str | None = None) -> Tensor:
    return tile_transposed(tf.expand_dims(x, axis), axis, dim)


def tile_transposed(x: Tensor, axis: int, multiples: Any) -> Tensor:
    """Repeats each element in its place, as a beam does with the rows of a batch."""
    return tf.repeat(x, multiples, axis)


def nd_indices(indices: Tensor) -> Tensor:
    """[B, ...] -> [B, ..., 2], for `tf.gather_nd`: each index with its row before it."""
    rows = tf.reshape(tf.range(tf.shape(indices)[0]), [-1] + [1] * (indices.shape.rank - 1))
    return tf.stack([tf.cast(rows, indices.dtype) + tf.zeros_like(indices), indices], -1)


def matrix_triangular(shape: Sequence[Any], dtype: Any = "float32", lower: bool = False, upper: bool = False) -> Tensor:
    return tf.cast(tf.linalg.band_part(tf.ones(shape), -1 if lower else 0, -1 if upper else 0), dtype)


def sequence_mask(lengths: Tensor, name: str | None = None, **options: Any) -> Tensor:
    return tf.sequence_mask(lengths, name=name, **options)


def sequence_mask_time_major(lengths: Tensor, **options: Any) -> Tensor:
    return tf.transpose(tf.sequence_mask(lengths, **options))


def flatten_with_seq_len_mask(
    x: Tensor,
    seq_lens: Tensor,
    batch_dim_axis: int | None = None,
    time_dim_axis: int | None = None,
    time_major: bool | None = None,
) -> Tensor:
    """The real frames of all sequences, one sequence after the other."""
    first = [int(bool(time_major)), int(not time_major)] if batch_dim_axis is None else [batch_dim_axis, time_dim_axis]
    x = tf.transpose(x, first + [axis for axis in range(x.shape.rank) if axis not in first])
    return tf.boolean_mask(x, tf.sequence_mask(seq_lens, tf.shape(x)[1]))


def filter_ended_scores(
    x: Tensor,
    end_flags: Tensor,
    batch_dim: Any = None,
    dim: Any = None,
    score_zero: float = 0.0,
    score_rem: float = -1e30,
) -> Tensor:
    """[B, labels], in which a row that has ended can only take label 0. The two sizes are read from x."""
    return where_bc(end_flags[:, None], where_bc(tf.range(tf.shape(x)[1]) > 0, score_rem, score_zero), x)


def get_shared_vocab(vocab_strings: Sequence[str | bytes]) -> Tensor:
    return tf.constant(list(vocab_strings), tf.string)


def compute_sampled_logits(
    weights: Tensor,
    biases: Tensor,
    labels: Tensor,
    inputs: Tensor,
    num_sampled: int,
    num_classes: int,
    num_true: int = 1,
    sampled_values: tuple[Tensor, Tensor, Tensor] | None = None,
    subtract_log_q: bool = True,
    remove_accidental_hits: bool = False,
    partition_strategy: str = "mod",  # of weights that are split, which ours never are
    name: str | None = None,
    seed: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The logits of each row's true classes and then of the sampled ones, and the distribution to train them to."""
    labels = tf.reshape(tf.cast(labels, tf.int64), [-1, num_true])
    sampled, true_counts, sampled_counts = sampled_values or tf.random.log_uniform_candidate_sampler(
        labels, num_true, num_sampled, True, num_classes, seed
    )
    true = tf.einsum("bf,bkf->bk", inputs, tf.gather(weights, labels)) + tf.gather(biases, labels)
    others = tf.matmul(inputs, tf.gather(weights, sampled), transpose_b=True) + tf.gather(biases, sampled)
    if subtract_log_q:
        true -= tf.stop_gradient(tf.math.log(true_counts))
        others -= tf.stop_gradient(tf.math.log(sampled_counts))
    if remove_accidental_hits:
        others = where_bc(tf.reduce_any(tf.equal(labels[:, :, None], sampled), 1), others.dtype.min, others)
    return tf.concat([true, others], 1), tf.concat([tf.ones_like(true) / num_true, tf.zeros_like(others)], 1)
