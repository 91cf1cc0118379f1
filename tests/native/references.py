"""What the native ops should compute, written for clarity, in float64."""

import functools

import numpy as np
import tensorflow as tf
from hypothesis import settings

quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)


def normal(rng, *shape, scale=1.0):
    return rng.normal(scale=scale, size=shape).astype(np.float32)


def assert_close(actual, expected, tolerance=2e-5):
    assert np.shape(actual) == np.shape(expected)
    scale = max(1.0, np.abs(expected).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale, equal_nan=False)


def sigmoid(x):
    return (1 + np.tanh(x / 2)) / 2


def lstm(x, w, y0, c0, mask, start=0, step=1):
    """The four outputs of NativeLstm2."""
    x, w, y, c = (np.asarray(value, np.float64) for value in (x, w, y0, c0))
    ys, cs, gates = np.zeros((len(x), *y.shape)), np.zeros((len(x), *y.shape)), np.zeros(x.shape)
    order = list(range(len(x)))[:: np.sign(step)]
    for t in order:
        real = (mask[t] == 1)[:, None] & (t in order[start :: abs(step)])
        candidate, *others = np.split(np.where(real, x[t], 0) + y @ w, 4, axis=1)
        candidate, write, forget, read = np.tanh(candidate), *map(sigmoid, others)
        c = np.where(real, forget * c + write * candidate, c)
        y = np.where(real, read * np.tanh(c), y)
        ys[t], cs[t], gates[t] = real * y, c, real * np.hstack([candidate, write, forget, read])
    return ys, cs, gates, c


@functools.cache
def edit_distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(edit_distance(a[1:], b) + 1, edit_distance(a, b[1:]) + 1, edit_distance(a[1:], b[1:]) + (a[0] != b[0]))


def differentiate(function, inputs, d_outputs):
    """The outputs of a TensorFlow function, and the gradients of its inputs."""
    inputs = [tf.constant(value) for value in inputs]
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = function(*inputs)
    return outputs, tape.gradient(outputs, inputs, tf.nest.map_structure(tf.constant, d_outputs))


def assert_finite_differences(loss, inputs, gradients):
    """Compares each gradient with the slope of `loss` in a random direction."""
    rng, epsilon = np.random.default_rng(0), 1e-6
    for index, gradient in enumerate(map(np.asarray, gradients)):
        assert gradient.shape == inputs[index].shape
        direction = rng.normal(size=gradient.shape)
        above, below = (
            loss(*inputs[:index], inputs[index] + offset * direction, *inputs[index + 1 :])
            for offset in (epsilon, -epsilon)
        )
        error = (above - below) / (2 * epsilon) - np.sum(gradient * direction)
        assert abs(error) < 2e-5 * (1 + np.linalg.norm(gradient)), f"input {index}"


def with_unknown_sizes(function, *examples):
    """A tf.function that knows only the ranks of its inputs."""
    signature = [tf.TensorSpec([None] * np.ndim(example), np.asarray(example).dtype) for example in examples]
    return tf.function(function, input_signature=signature, autograph=False)
