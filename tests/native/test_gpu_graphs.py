"""A graph that is lowered for a GPU holds no op that would move its work to the host."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from harness import compiled, linear
from layer_table import STREAMS

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.walk import NATIVE_OPS
from returnn_tf.config import Config, load_config
from returnn_tf.engine.machine import Machine
from returnn_tf.engine.scores import score_results
from returnn_tf.engine.team import Team
from returnn_tf.graph.program import Program
from returnn_tf.native import gpu_placement
from returnn_tf.native.gpu_placement import host_only_ops
from returnn_tf.network import Mode, compile_network

pytestmark = pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow lists no GPU kernels")

TESTS = Path(__file__).resolve().parent.parent
LSTM_OPS = {"NativeLstm2", "GradOfNativeLstm2"}  # test_cuda_build.py shows that the CUDA library has their kernels
SPEECH = {
    "forward": {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 4},
    "backward": {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 4, "direction": -1},
    "conv": {
        "class": "conv",
        "from": ["forward", "backward"],
        "filter_size": (3,),
        "padding": "same",
        "n_out": 8,
        "groups": 8,
    },
    "norm": {"class": "layer_norm", "from": "conv"},
    "hidden": linear("norm", 5, "swish"),
    "output": {"class": "softmax", "from": "hidden", "loss": "ctc", "target": "labels"},
}


def graph_of(network, native_ops):
    """Of the output, the scores and the gradients, with those in loops and branches."""
    results = {"output": network.layers["output"].value, **score_results(network.scores)}
    if any(score.objective is not None for score in network.scores):
        results["objective"] = network.objective()
    fed = []

    def feed(source):
        fed.append(tf.compat.v1.placeholder(source.data.dtype, [dim.size for dim in source.data.dims]))
        return fed[-1]

    with tf.Graph().as_default() as graph:
        tensors = lower(Program(results).wires, Environment(feed, native_ops))
        if "objective" in tensors:
            tf.gradients(tensors["objective"], [x for x in fed if x.dtype.is_floating])
    return graph


def test_the_ops_of_the_cpu_library_are_noticed():
    graph = graph_of(compiled(SPEECH, STREAMS, mode=Mode(score=True)), NATIVE_OPS)
    ours = {op.type for op in graph.get_operations() if not hasattr(tf.raw_ops, op.type)}
    assert "CtcFullSum" in ours and ours <= {name.split()[0] for name in host_only_ops(graph)}


def test_a_job_on_a_gpu_names_what_stays_on_the_host(monkeypatch):
    def on_host(source, **_):
        return tf.reshape(tf.numpy_function(abs, [source(0)], tf.float32), tf.shape(source(0)))

    network, warnings = compiled({"output": {"class": "eval", "from": "data", "eval": on_host}}), []
    team = Team(config := Config())
    team.native_ops = frozenset()
    machine = Machine(config, {"global_step": np.int64(0)}, team)
    monkeypatch.setattr(gpu_placement.log, "warning", warnings.append)
    for gpus in ([], ["a GPU"], ["a GPU"]):
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _, gpus=gpus: gpus)
        machine.runner(Program({"output": network.layers["output"].value}))
        assert len(warnings) == len(gpus)
    assert warnings[0].startswith("Warning: The op PyFunc has no GPU kernel")


@pytest.mark.parametrize(
    ("native_ops", "fast"),
    [
        ({"cuda_lstm"}, LSTM_OPS),
        pytest.param({"cudnn_lstm"}, {"CudnnRNNV3", "CudnnRNNBackpropV3"}, marks=pytest.mark.slow),
        pytest.param(set(), set(), marks=pytest.mark.slow),
    ],
)
def test_a_speech_model_with_each_lstm(native_ops, fast):
    graph = graph_of(compiled(SPEECH, STREAMS, mode=Mode(train=True, score=True)), frozenset(native_ops))
    assert {op.type for op in graph.get_operations() if "Lstm" in op.type or "Cudnn" in op.type} == fast
    assert host_only_ops(graph) - LSTM_OPS == set()


def test_the_search_of_an_attention_model():
    network = compile_network(load_config([TESTS.parent / "demos/g2p/g2p.config"]), Mode(search=True, score=True))
    assert host_only_ops(graph_of(network, frozenset({"cuda_lstm"}))) - LSTM_OPS == set()


@pytest.mark.slow
def test_every_layer_and_loss(monkeypatch):
    kernels = gpu_placement.get_all_registered_kernels()  # listing them for each row would take most of the time
    monkeypatch.setattr(gpu_placement, "get_all_registered_kernels", lambda: kernels)
    gain = {"class": "variable", "shape": (6,)}
    sources = {"gain": gain, "x": {"class": "combine", "kind": "mul", "from": ["data", "gain"]}}
    found = {}
    for file in sorted(TESTS.glob("layers/rows_*.py")):
        for row in runpy.run_path(str(file))["ROWS"]:
            layers = {**sources, **row.helpers, "output": {"from": "x", **row.layer}}
            network = compiled(layers, {**STREAMS, **row.streams}, **{"mode": Mode(score=True), **row.settings})
            for op in host_only_ops(graph_of(network, frozenset({"cuda_lstm"}))) - LSTM_OPS:
                found.setdefault(op, []).append(str(row))
    assert found.keys() == {"CTCBeamSearchDecoder of float32"}, found  # the exception that docs/gpu.md names
