"""The first-use check: what it notices, and what follows from its verdicts. None of this needs a GPU."""

import logging
import sys

import pytest
import tensorflow as tf

from returnn_tf.backend import devices
from returnn_tf.backend.walk import NATIVE_OPS
from returnn_tf.config import Config
from returnn_tf.engine.team import Team
from returnn_tf.errors import UserError
from returnn_tf.native import gpu, gpu_check, library
from returnn_tf.native.gpu_check import Case, compare
from returnn_tf.native.gpu_lstm import cuda_lstm, cudnn_lstm
from returnn_tf.native.lstm import lstm
from returnn_tf.startup import start_tensorflow

BIG, SMALL = gpu.Gpu("Big GPU", (9, 0), 0), gpu.Gpu("Small GPU", (7, 5), 1)
AGREES, DIFFERS = "pass", "print('It differs in y.'); sys.exit(1)"


class Machine:
    """Its child process does as told for each kernel."""

    def __init__(self, folder, patch, caplog):
        self.folder, self.patch, self.caplog, self.loaded = folder, patch, caplog, []
        library.ops()
        patch.setenv("XDG_CACHE_HOME", str(folder))
        patch.delenv("RETURNN_TF_GPU_LSTM", raising=False)
        patch.setattr(gpu, "build_cuda_library", lambda capabilities: folder / "cuda.so")
        patch.setattr(gpu, "load_cuda_library", self.loaded.append)
        patch.setattr(gpu, "log", logging.getLogger("gpu_choice"))

    def choose(self, cuda=AGREES, cudnn=AGREES, gpus=(BIG,)):
        checks = self.folder / "checks"
        checks.write_text("")
        self.caplog.clear()
        code = f"import os, sys, time; print(*sys.argv[1:3], file=open({str(checks)!r}, 'a'), flush=True)\n"
        code += f"exec({ {'cuda_lstm': cuda, 'cudnn_lstm': cudnn}!r}[sys.argv[1]])"
        self.patch.setattr(gpu, "_CHECK", (sys.executable, "-S", "-c", code))
        chosen = gpu.choose(gpus)
        self.checks = checks.read_text().splitlines()
        self.notices = [record.message for record in self.caplog.records if record.levelno == logging.WARNING]
        return chosen


@pytest.fixture
def machine(tmp_path, monkeypatch, caplog):
    return Machine(tmp_path, monkeypatch, caplog)


def test_our_kernel_comes_first_and_is_checked_once(machine):
    assert machine.choose() == {"cuda_lstm"}
    assert (machine.checks, machine.notices, len(machine.loaded)) == (["cuda_lstm 0"], [], 1)
    assert machine.choose(cuda=DIFFERS) == {"cuda_lstm"}
    assert machine.checks == []


@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (DIFFERS, "failed: It differs in y."),
        ("raise ImportError('no libcublas')", "failed: ImportError: no libcublas"),
        ("os._exit(3)", "failed: exit status 3"),
        ("os.kill(os.getpid(), 9)", "crashed: Killed."),
    ],
)
def test_a_kernel_that_fails_is_never_loaded(machine, behaviour, cause):
    assert machine.choose(cuda=behaviour) == {"cudnn_lstm"}
    assert machine.notices == [
        f"The LSTM cannot use our CUDA kernel, and falls back on cuDNN. Its check on the Big GPU {cause}"
    ]
    assert machine.loaded == []


def test_kernels_that_hang_leave_the_stock_ops(machine):
    machine.patch.setattr(gpu, "_CHECK_SECONDS", 0.1)
    assert machine.choose(cuda="time.sleep(60)", cudnn="time.sleep(60)") == set()
    assert machine.notices[1].endswith("on TensorFlow's stock ops. Its check on the Big GPU did not end in 0.1 s.")


def test_a_failure_is_not_remembered(machine):
    assert machine.choose(cuda=DIFFERS, cudnn=DIFFERS) == set()
    assert machine.choose() == {"cuda_lstm"}


def test_every_kind_of_gpu_must_agree(machine):
    assert machine.choose(cuda="sys.exit(int(sys.argv[2]))", gpus=(BIG, SMALL)) == {"cudnn_lstm"}
    assert machine.checks == ["cuda_lstm 0", "cuda_lstm 1", "cudnn_lstm 0", "cudnn_lstm 1"]


def test_other_software_is_checked_anew(machine):
    machine.choose()
    machine.patch.setattr(tf, "__version__", "3.0")
    assert machine.choose(cuda=DIFFERS) == {"cudnn_lstm"}


def test_without_nvcc(machine, build=gpu.build_cuda_library):
    machine.patch.setattr(gpu, "build_cuda_library", build)
    machine.patch.setenv("CUDA_HOME", str(machine.folder))
    assert machine.choose() == {"cudnn_lstm"}
    assert "There is no nvcc. Install the CUDA toolkit" in machine.notices[0]


@pytest.mark.parametrize(("first", "checks"), [("cudnn", ["cudnn_lstm 0"]), ("stock", [])])
def test_the_user_may_skip_kernels_but_not_their_check(machine, first, checks):
    machine.patch.setenv("RETURNN_TF_GPU_LSTM", first)
    assert machine.choose(cudnn=DIFFERS) == set()
    assert machine.checks == checks


def test_an_unknown_choice(machine):
    machine.patch.setenv("RETURNN_TF_GPU_LSTM", "cudn")
    with pytest.raises(UserError, match=r"RETURNN_TF_GPU_LSTM cannot be 'cudn'.*cudnn"):
        machine.choose()


def test_a_job_on_gpus_gets_the_choice_and_no_op_for_the_cpu(monkeypatch):
    visible = [tf.config.PhysicalDevice(f"/physical_device:GPU:{number}", "GPU") for number in (2, 3)]
    details, asked = {"device_name": BIG.name, "compute_capability": BIG.capability}, []
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: visible)
    monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)
    monkeypatch.setattr(gpu, "_chosen_for", gpu._chosen_for.__wrapped__)
    monkeypatch.setattr(gpu, "choose", lambda gpus: asked.extend(gpus) or frozenset({"cuda_lstm"}))
    assert start_tensorflow(Config({"device": "gpu"})) == {"cuda_lstm"}
    assert [(each.name, each.number) for each in asked] == [(BIG.name, 2)]
    assert start_tensorflow(Config({"device": "cpu"})) == NATIVE_OPS


def test_a_job_on_several_gpus_checks_before_it_takes_them(monkeypatch):
    events = []
    monkeypatch.setattr(devices, "claim_devices", lambda *_, **__: events.append("claim") or ["GPU:0", "GPU:1"])
    monkeypatch.setattr(gpu, "native_ops", lambda: events.append("check"))
    monkeypatch.setattr(devices, "local_strategy", lambda *_, **__: events.append("take"))
    Team(Config()).spread(None, 2)
    assert events == ["claim", "check", "take"]


@pytest.mark.slow
def test_the_comparison_accepts_the_op_on_the_cpu():
    compare(cuda_lstm, "CPU:0")


@pytest.mark.parametrize(
    ("change", "result"),
    [
        (lambda x, w, y0, c0, mask: (x, w * 1.01, y0, c0, mask), "y"),
        (lambda x, w, y0, c0, mask: (x, w, y0, c0, tf.ones_like(mask)), "y"),
        (lambda x, w, y0, c0, mask: (x, w, tf.stop_gradient(y0), c0, mask), "the gradient of y0"),
    ],
)
def test_the_comparison_names_what_is_wrong(change, result):
    with pytest.raises(UserError, match=f"differs from the stock ops in {result}, for Case"):
        compare(lambda *tensors, step: cuda_lstm(*change(*tensors), step=step), "CPU:0", gpu_check.CASES[:1])


def documented_cudnn_op(input, input_h, input_c, params, sequence_lengths):
    """What cuDNN's manual says of one LSTM layer. That the real op does the same is for the first-use check to show."""
    n, inputs = input_h.shape[2], input.shape[2]
    w, w_re, biases = tf.split(params, [4 * n * inputs, 4 * n * n, 8 * n])
    with tf.control_dependencies([tf.debugging.assert_positive([tf.size(input), tf.reduce_min(sequence_lengths)])]):
        terms = input @ tf.transpose(tf.reshape(w, [4 * n, inputs])) + tf.reduce_sum(tf.reshape(biases, [2, -1]), 0)

    def in_our_order(gates):
        write, forget, candidate, read = tf.split(gates, 4, axis=-1)
        return tf.concat([candidate, write, forget, read], axis=-1)

    mask = tf.transpose(tf.sequence_mask(sequence_lengths, tf.shape(input)[0], tf.float32))
    recurrent = in_our_order(tf.transpose(tf.reshape(w_re, [4 * n, n])))
    y, c = lstm(in_our_order(terms), recurrent, input_h[0], input_c[0], mask, step=1, native=True)
    return tf.where(mask[:, :, None] > 0, y, float("nan")), None, c[None]


@pytest.mark.slow
def test_masks_directions_and_weights_are_translated_for_cudnn(monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", documented_cudnn_op)
    compare(cudnn_lstm, "CPU:0", [Case(6, 5, 3, 1), Case(6, 5, 3, -1), Case(0, 2, 3, 1), Case(2, 0, 3, -1)])
