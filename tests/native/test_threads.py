import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from native.references import assert_close, normal

from returnn_tf.native import linear
from returnn_tf.native.lstm import lstm


def run_lstm(seed):
    rng = np.random.default_rng(seed)
    x, w, state = normal(rng, 30, 7, 640), normal(rng, 160, 640, scale=0.1), normal(rng, 7, 160)
    return lstm(x, w, state, state, tf.ones([30, 7]), step=1, native=True)[0].numpy()


def test_results_do_not_depend_on_threads_or_on_other_ops(monkeypatch):
    monkeypatch.setenv("RETURNN_TF_THREADS", "1")
    expected = [run_lstm(seed) for seed in range(24)]
    monkeypatch.setenv("RETURNN_TF_THREADS", "6")
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(run_lstm, range(24))), expected)


@pytest.mark.parametrize(("units", "lengths"), [(200, [150]), (200, [150, 90, 85, 3]), (900, [70]), (900, [70, 9])])
def test_threads_that_go_through_many_steps_on_their_own(units, lengths, monkeypatch):
    """With more threads than cores, some are late or stall. The other ops change the team's size on the way."""
    rng, mask = np.random.default_rng(0), (np.arange(lengths[0])[:, None] < lengths).astype(np.float32)
    x, d_y = tf.constant(normal(rng, *mask.shape, 4 * units)), tf.constant(normal(rng, *mask.shape, units))
    w, state = tf.constant(normal(rng, units, 4 * units, scale=units**-0.5)), normal(rng, len(lengths), units)

    def run(native=True):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y, _ = lstm(x, w, state, state, mask, step=1, native=native)
        return np.concatenate([y, tape.gradient(y, x, d_y)], -1)

    monkeypatch.setenv("RETURNN_TF_THREADS", "1")
    expected = run()
    assert_close(expected, run(native=False))
    for threads in ("2", "7"):
        monkeypatch.setenv("RETURNN_TF_THREADS", threads)
        np.testing.assert_array_equal(run(), expected)
        with ThreadPoolExecutor(2) as pool:
            np.testing.assert_array_equal(list(pool.map(run, [True] * 4)), [expected] * 4)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(601, 1300, 107), (601, 300, 64), (250, 2000, 33)])
@pytest.mark.parametrize("is_packed", [False, True])
def test_idle_threads_split_what_is_left_of_a_product(isa, rows, depth, columns, is_packed, monkeypatch):
    rng = np.random.default_rng(0)
    x, w = normal(rng, rows, depth), normal(rng, depth, columns, scale=0.03)
    b, addend = normal(rng, columns), normal(rng, rows, columns)
    packed = linear.pack(w, transposed=False) if is_packed else None
    monkeypatch.setenv("RETURNN_TF_THREADS", "1")
    expected = linear.affine(x, w, b, addend, packed=packed).numpy()
    assert_close(expected, x.astype(float) @ w + b + addend)
    for threads in ("2", "5", "16"):
        monkeypatch.setenv("RETURNN_TF_THREADS", threads)
        np.testing.assert_array_equal(linear.affine(x, w, b, addend, packed=packed), expected)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_helper_may_use_all_cores_but_one(monkeypatch):
    cores = os.sched_getaffinity(0)
    monkeypatch.setenv("RETURNN_TF_THREADS", "2")
    run_lstm(0)
    names = {int(path.parent.name): path.read_text() for path in Path("/proc/self/task").glob("*/comm")}
    allowed = [os.sched_getaffinity(thread) for thread, name in names.items() if name == "returnn_tf\n"]
    assert allowed and all(each < cores and len(each) == len(cores) - 1 for each in allowed)
    assert os.sched_getaffinity(0) == cores


@pytest.mark.parametrize("is_pinned", [False, True])
def test_threads_whose_ops_meet_on_a_core_keep_their_affinity(is_pinned):
    cores, x = os.sched_getaffinity(0), tf.ones([400, 400])
    first = {min(cores)}
    allowed = first if is_pinned else cores

    def multiply(_):
        os.sched_setaffinity(0, first)
        os.sched_setaffinity(0, allowed)
        assert (linear.affine(x, x, x[0], x).numpy() == 402).all()
        return os.sched_getaffinity(0)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(multiply, range(60))) == [allowed] * 60


def test_an_instruction_set_that_is_not_there(monkeypatch):
    monkeypatch.setenv("RETURNN_TF_ISA", "mmx")
    with pytest.raises(tf.errors.InvalidArgumentError, match="RETURNN_TF_ISA must be portable, avx2 or avx512"):
        run_lstm(0)


# A forked child has no pool threads, so each setting is tried in one, which counts those that it then starts.
COUNT_HELPERS = """
import os, signal
from pathlib import Path
import numpy as np, tensorflow as tf
from returnn_tf.native.linear import masked_linear

def count_helpers():
    x = np.ones((300, 300), np.float32)
    assert (masked_linear(x, x, x[0], x[0] > 0, native=True).numpy() == 301).all()
    return sum(path.read_text() == "returnn_tf\\n" for path in Path("/proc/self/task").glob("*/comm"))

def in_child(set_up):
    if os.fork() == 0:
        signal.alarm(30)
        set_up()
        print(count_helpers(), flush=True)
        os._exit(0)
    os.wait()

in_child(lambda: tf.config.threading.set_intra_op_parallelism_threads(1))
count_helpers()
in_child(lambda: os.environ.update(OMP_NUM_THREADS="1"))
in_child(lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))
in_child(lambda: os.environ.update(OMP_NUM_THREADS="2"))
in_child(lambda: os.environ.update(RETURNN_TF_THREADS="4"))
"""


def test_thread_settings_hold_in_a_forked_child():
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    root = Path(__file__).resolve().parents[2]
    output = subprocess.check_output([sys.executable, "-c", COUNT_HELPERS], cwd=root, env=environment, text=True)
    assert list(map(int, output.split())) == [0, 0, 0, min(2, len(os.sched_getaffinity(0))) - 1, 3]
