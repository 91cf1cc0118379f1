import math

import numpy as np
import pytest
from harness import compiled, linear

from returnn_tf.errors import UserError
from returnn_tf.network.initializers import initializer

FAN_IN, FAN_OUT = 400, 100
ROOT3, CUT = math.sqrt(3), 2 / 0.8796  # the largest draw, in deviations: of a uniform, and of a truncated normal


def drawn(spec, shape=(FAN_IN, FAN_OUT), seed=0):
    return initializer(spec)(shape, np.random.default_rng(seed))


@pytest.mark.parametrize(
    ("spec", "mean", "variance", "reach"),
    [
        ("glorot_uniform", 0, 2 / 500, ROOT3),
        ("xavier", 0, 2 / 500, ROOT3),
        ("glorot_normal_initializer", 0, 2 / 500, CUT),
        ("he_uniform", 0, 2 / FAN_IN, ROOT3),
        ("lecun_normal", 0, 1 / FAN_IN, CUT),
        ("variance_scaling_initializer(mode='fan_in', distribution='uniform', scale=0.78)", 0, 0.78 / FAN_IN, ROOT3),
        ({"class": "VarianceScaling", "mode": "fan_out", "distribution": "normal"}, 0, 1 / FAN_OUT, CUT),
        ("variance_scaling(2, 'fan_avg', 'untruncated_normal')", 0, 2 / 250, None),
        ("random_normal_initializer(mean=1.0, stddev=sqrt(0.1))", 1, 0.1, None),
        ("truncated_normal(stddev=2)", 0, 4 * 0.8796**2, CUT),
        ("random_uniform_initializer(-1, 5)", 2, 3, ROOT3),
    ],
)
def test_statistics(spec, mean, variance, reach):
    standard = (drawn(spec) - mean) / math.sqrt(variance)
    assert (standard.mean(), standard.std()) == pytest.approx((0, 1), abs=0.02)
    assert abs(standard).max() > 3.5 if reach is None else abs(standard).max() == pytest.approx(reach, abs=0.01)


def test_the_fans_of_a_filter_count_its_window():
    assert abs(drawn("glorot_uniform", (3, 3, 20, 30))).max() == pytest.approx(math.sqrt(6 / (9 * 50)), rel=0.01)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4)])
def test_orthogonal(shape):
    assert np.linalg.svd(drawn("orthogonal(gain=2)", shape), compute_uv=False) == pytest.approx([2] * 4)


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        (1.5, [[1.5, 1.5], [1.5, 1.5]]),
        ("zeros", [[0, 0], [0, 0]]),
        ("identity", [[1, 0], [0, 1]]),
        (np.array([1, 2]), [[1, 2], [1, 2]]),
        ("constant_initializer(value=[1, 2, 3, 4])", [[1, 2], [3, 4]]),
        ("numpy.eye(2) * log(e)", [[1, 0], [0, 1]]),
    ],
)
def test_fixed_values(spec, values):
    assert drawn(spec, (2, 2)).tolist() == values


def test_a_seed_of_its_own_wins():
    assert (drawn("random_normal(seed=3)", seed=0) == drawn("random_normal(seed=3)", seed=1)).all()
    assert (drawn("random_normal", seed=0) != drawn("random_normal", seed=1)).all()


def test_an_expression_sees_the_layer():
    info = compiled({"output": linear("data", 3, bias_init="1 / float(layer.output.dim)")}).parameters["output/b"]
    assert info.initializer(info.shape, None) == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("glorot_unifrom", "Did you mean 'glorot_uniform'"),
        ("random_normal(sigma=1)", "does not take.*sigma"),
        ("variance_scaling(mode='fan')", "knows no 'fan'"),
        ("random_normal(", "SyntaxError"),
        ("random_normal(stddev=-1)", "scale"),
        ("variance_scaling(scale='big')", "str"),
        ("max('a', 'b')", "number"),
        ({"scale": 1}, "no initializer"),
        (np.ones(3), r"\(3,\).*\(400, 100\)"),
    ],
)
def test_mistakes(spec, words):
    with pytest.raises(UserError, match=words):
        drawn(spec)
