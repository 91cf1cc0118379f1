import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from native import references
from native.references import assert_close, assert_finite_differences, differentiate, normal, quick

from returnn_tf.native import library
from returnn_tf.native.lstm import lstm, lstm_step


def make_case(frames, batch, units, seed=0):
    """x, w, y0 and c0; a mask with holes; the gradients of y and of the last c. Masked frames hold NaN."""
    rng = np.random.default_rng(seed)
    mask = (rng.random((frames, batch)) < rng.choice([0.0, 0.6, 1.0], batch, p=[0.1, 0.5, 0.4])).astype(np.float32)
    x, d_y = normal(rng, frames, batch, 4 * units), normal(rng, frames, batch, units)
    x[mask == 0] = d_y[mask == 0] = np.nan
    y0, c0, d_c = normal(rng, 3, batch, units)
    return [x, normal(rng, units, 4 * units, scale=(units + 1) ** -0.5), y0, c0], mask, (d_y, d_c)


def check_gradients(gradients, inputs, mask, d_outputs, start=0, step=1):
    def loss(*values):
        y, _, _, last_c = references.lstm(*values, mask, start, step)
        return np.sum(y * np.nan_to_num(d_outputs[0])) + np.sum(last_c * d_outputs[1])

    assert_finite_differences(loss, inputs, gradients)


def check_op(frames, batch, units, start=0, step=1, seed=0):
    inputs, mask, d_outputs = make_case(frames, batch, units, seed)
    outputs = library.ops().native_lstm2(*inputs, mask, start, step)
    for actual, expected in zip(outputs, references.lstm(*inputs, mask, start, step), strict=True):
        assert_close(actual, expected)
    gradients = library.ops().grad_of_native_lstm2(*inputs, mask, start, step, *outputs[:3], *d_outputs)
    check_gradients(gradients, inputs, mask, d_outputs, start, step)


@quick
@given(st.integers(0, 7), st.integers(0, 19), st.integers(0, 70), st.integers(0, 2), st.sampled_from([1, -1, 2, -3]))
def test_op_matches_numpy_and_finite_differences(isa, frames, batch, units, start, step):
    check_op(frames, batch, units, start, step, seed=frames + batch)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("sizes", [(6, 13, 210), (1, 101, 331), (9, 1, 330), (90, 9, 17)], ids=str)
def test_sizes_of_several_blocks(isa, monkeypatch, sizes, threads):
    monkeypatch.setenv("RETURNN_TF_THREADS", str(threads))
    check_op(*sizes, seed=1)


@pytest.mark.parametrize(("start", "step"), [(9, 1), (2**31 - 1, -1), (0, 2**31 - 1), (1, -(2**31))])
def test_start_and_step_beyond_the_frames(start, step):
    check_op(4, 3, 5, start, step)


@pytest.mark.parametrize("step", [1, -1, -2])
@pytest.mark.parametrize("sizes", [(5, 7, 9), (0, 2, 3), (3, 0, 2)], ids=str)
def test_lstm(native, sizes, step):
    inputs, mask, d_outputs = make_case(*sizes)
    (y, last_c), gradients = differentiate(lambda *a: lstm(*a, mask, step=step, native=native), inputs, d_outputs)
    expected = references.lstm(*inputs, mask, step=step)
    assert_close(y, expected[0])
    assert_close(last_c, expected[3])
    check_gradients(gradients, inputs, mask, d_outputs, step=step)


@pytest.mark.parametrize("native", [True, False])
def test_lstm_in_a_function_of_unknown_sizes(native):
    def gradients(x, w, y0, c0, mask, d_y, d_c):
        outputs = lstm(x, w, y0, c0, mask, step=-1, native=native)
        return tf.gradients(outputs, [x, w, y0, c0], [d_y, d_c])

    inputs, mask, d_outputs = make_case(4, 5, 3)
    function = references.with_unknown_sizes(gradients, *inputs, mask, *d_outputs)
    for inputs, mask, d_outputs in (make_case(4, 5, 3), make_case(0, 2, 1)):
        check_gradients(function(*inputs, mask, *d_outputs), inputs, mask, d_outputs, step=-1)


@pytest.mark.parametrize("native", [True, False])
def test_steps_in_a_while_loop_are_the_sequence(native):
    (x, *state), _, (_, d_c) = make_case(4, 5, 6)
    inputs, mask = [np.nan_to_num(x), *state], np.ones((4, 5))

    @tf.function(autograph=False)
    def last_c(x, w, y0, c0):
        def advance(t, y, c):
            return t + 1, *lstm_step(x[t], w, y, c, native=native)

        return tf.while_loop(lambda t, *_: t < 4, advance, (0, y0, c0))[2]

    c, gradients = differentiate(last_c, inputs, d_c)
    assert_close(c, references.lstm(*inputs, mask)[3])
    check_gradients(gradients, inputs, mask, (0, d_c))


@pytest.mark.parametrize("native", [True, False])
def test_graph_has_static_shapes_and_the_node_that_rasr_fetches(native):
    with tf.Graph().as_default() as graph, tf.name_scope("rec"):
        shapes = [(None, None, 12), (3, 12), (None, 3), (None, 3), (None, None)]
        y, last_c = lstm(*(tf.compat.v1.placeholder(tf.float32, shape) for shape in shapes), step=1, native=native)
    assert (y.shape.as_list(), last_c.shape.as_list()) == ([None, None, 3], [None, 3])
    assert [op.name for op in graph.get_operations() if "Lstm" in op.type] == (["rec/NativeLstm2"] if native else [])


def test_activations_are_accurate_from_tiny_to_infinite(isa):
    magnitudes = np.float32([0, *np.geomspace(1e-20, 80, 2000), 1e30, np.inf, np.nan])
    values = np.concatenate([magnitudes, -magnitudes])
    state = np.zeros((len(values), 1))
    x = np.tile(values[None, :, None], 4)
    gates = library.ops().native_lstm2(x, np.zeros((1, 4)), state, state, state.T + 1, 0, 1).h[0]
    np.testing.assert_allclose(gates[:, 0], np.tanh(values), rtol=5e-7)
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(gates[:, 1], 1 / (1 + np.exp(-np.float64(values))), rtol=5e-7, atol=1e-37)


def test_a_sequence_gets_the_result_that_it_gets_alone(isa):
    (x, w, y0, c0), mask, _ = make_case(8, 11, 40)
    x[:, 4] = np.nan
    together, _ = lstm(x, w, y0, c0, mask, step=-1, native=True)
    for row in ([0], [3], [5]):
        alone, _ = lstm(x[:, row], w, y0[row], c0[row], mask[:, row], step=-1, native=True)
        assert_close(together.numpy()[:, row], alone, tolerance=1e-6)


@quick
@given(st.integers(0, 7), st.integers(0, 4), st.integers(1, 9))
def test_the_older_op_forgets_y_on_a_masked_frame(frames, batch, units):
    (x, w, _, c0), mask, (d_y, d_c) = make_case(frames, batch, units, seed=units)

    def expected(x, w, c):
        y = np.zeros((frames + 1, batch, units))
        for t in range(frames):
            (y[t + 1],), _, _, c = references.lstm(x[t : t + 1], w, y[t], c, mask[t : t + 1])
        return y[1:], c

    def loss(*inputs):
        y, c = expected(*inputs)
        return np.sum(y * np.nan_to_num(d_y)) + np.sum(c * d_c)

    y, gates, last_c = library.ops().lstm_generic_base(x, w, c0, mask)
    for actual, value in zip((y, last_c), expected(x, w, c0), strict=True):
        assert_close(actual, value)
    gradients = library.ops().grad_of_lstm_generic_base(w, c0, mask, y, gates, d_y, d_c)
    assert_finite_differences(loss, [x, w, c0], gradients[:3])


GOOD = {"x": (2, 3, 8), "w": (2, 8), "y0": (3, 2), "c0": (3, 2), "i": (2, 3)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.ones((6, 8))}, r"x has the shape \[6, 8\], but needs \[\?, \?, \?\]"),
        ({"w": np.ones((2, 4))}, r"w has the shape \[2, 4\], but needs \[\?, 8\]"),
        ({"y0": np.ones((4, 2))}, r"y0 has the shape \[4, 2\], but needs \[3, 2\]"),
        ({"c0": np.ones((3, 0))}, "c0 has the shape"),
        ({"i": np.ones((3, 2))}, "i has the shape"),
        ({"x": np.ones((2, 3, 9)), "w": np.ones((2, 9))}, "four times as many columns"),
        ({"i": np.full((2, 3), 0.5)}, "only 0 and 1"),
        ({"start": -1}, "start must not be negative"),
        ({"step": 0}, "step must not be 0"),
        ({"step": [1, 1]}, r"step has the shape \[2\], but needs \[\]"),
    ],
)
def test_bad_input(change, message):
    inputs = {name: np.ones(shape) for name, shape in GOOD.items()} | {"start": 0, "step": 1}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        library.ops().native_lstm2(**inputs | change)


@pytest.mark.parametrize("name", ["y", "c", "h", "d_y", "d_d"])
def test_bad_input_of_the_gradient(name):
    shapes = GOOD | {"y": (2, 3, 2), "c": (2, 3, 2), "h": (2, 3, 8), "d_y": (2, 3, 2), "d_d": (3, 2)}
    inputs = {name: np.ones(shape) for name, shape in shapes.items()}
    with pytest.raises(tf.errors.InvalidArgumentError, match=f" {name} has the shape"):
        library.ops().grad_of_native_lstm2(**inputs | {name: inputs[name][1:]}, start=0, step=1)


def test_known_shapes_are_checked_while_tracing():
    with tf.Graph().as_default(), pytest.raises(ValueError, match=r"c0 has the shape \[3, 5\], but needs \[3, 2\]"):
        lstm(*map(tf.ones, (GOOD | {"c0": (3, 5)}).values()), step=1, native=True)
