import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from native.references import assert_close, differentiate, normal, quick

from returnn_tf.native.linear import masked_linear


def check(leading, inputs, outputs, native):
    rng = np.random.default_rng(inputs + outputs)
    mask = np.asarray(rng.random(leading) < 0.7)
    x, d_y = normal(rng, *leading, inputs), normal(rng, *leading, outputs)
    w, b = normal(rng, inputs, outputs), normal(rng, outputs)
    x[~mask] = d_y[~mask] = np.nan

    y, (d_x, d_w, d_b) = differentiate(lambda *a: masked_linear(*a, mask, native=native), [x, w, b], d_y)
    x, d_y = x.astype(np.float64), d_y.astype(np.float64)
    assert_close(y, np.where(mask[..., None], x @ w + b, 0))
    assert_close(d_x, np.where(mask[..., None], d_y @ w.T, 0))
    assert_close(d_w, x[mask].T @ d_y[mask])
    assert_close(d_b, d_y[mask].sum(axis=0))


@quick
@given(st.lists(st.integers(0, 9), max_size=3), st.integers(0, 70), st.integers(0, 70))
def test_values_and_gradients_match_numpy(native, leading, inputs, outputs):
    check(leading, inputs, outputs, native)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("sizes", [([1601], 23, 197), ([5, 3], 1031, 771), ([30], 192, 384)], ids=str)
def test_sizes_of_several_blocks(isa, monkeypatch, sizes, threads):
    monkeypatch.setenv("RETURNN_TF_THREADS", str(threads))
    check(*sizes, native=True)


def test_without_bias_and_mask(native):
    x, w = normal(np.random.default_rng(0), 2, 3, 3)
    assert_close(masked_linear(x, w, None, None, native=native), x @ w)


@pytest.mark.parametrize("native", [True, False])
def test_static_shape(native):
    with tf.Graph().as_default():
        x, mask = tf.compat.v1.placeholder(tf.float32, [None, 7, 3]), tf.compat.v1.placeholder(tf.bool, [None, None])
        for optional in ((tf.ones([5]), mask), (None, None)):
            assert masked_linear(x, tf.ones([3, 5]), *optional, native=native).shape.as_list() == [None, 7, 5]


@pytest.mark.parametrize(
    ("x", "w", "b", "mask", "message"),
    [
        ((), (3, 5), (5,), (), "x has the shape"),
        ((2, 4), (3, 5), (5,), (2,), r"w has the shape \[3, 5\], but needs \[4, \?\]"),
        ((2, 3), (3, 5), (4,), (2,), "b has the shape"),
        ((2, 4, 3), (3, 5), (5,), (4, 2), r"mask has the shape \[4, 2\], but needs \[2, 4\]"),
    ],
)
def test_wrong_shapes(x, w, b, mask, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        masked_linear(tf.ones(x), tf.ones(w), tf.ones(b), tf.ones(mask, tf.bool), native=True)
