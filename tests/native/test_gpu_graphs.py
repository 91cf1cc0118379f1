"""A graph that is lowered for a GPU holds no op that would move its work to the host."""

import collections
import runpy
from pathlib import Path

import pytest
import tensorflow as tf
from harness import compiled, linear
from layer_table import STREAMS
from tensorflow.python.framework.kernels import get_all_registered_kernels

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.walk import NATIVE_OPS
from returnn_tf.config import load_config
from returnn_tf.engine.scores import score_results
from returnn_tf.graph.program import Program
from returnn_tf.native import library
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


def nodes_of(network, native_ops):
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
    definition = graph.as_graph_def()
    return [*definition.node, *(node for function in definition.library.function for node in function.node_def)]


@pytest.fixture(scope="module")
def host_only():
    """Gives the ops that have a kernel for their types on the CPU alone, whoever defines them: TensorFlow or we."""
    library.ops()
    kernels = collections.defaultdict(list)
    for kernel in get_all_registered_kernels().kernel:
        kernels[kernel.op].append(kernel)

    def devices(node):
        def fits(kernel):
            given = [(node.attr[rule.name].type, rule.allowed_values.list.type) for rule in kernel.constraint]
            return all(not dtype or dtype in allowed for dtype, allowed in given)

        return {kernel.device_type for kernel in kernels[node.op] if fits(kernel)} & {"CPU", "GPU", "DEFAULT"}

    def name(node):
        return f"{node.op} of {tf.as_dtype(node.attr['T'].type).name}" if "T" in node.attr else node.op

    # Constants are made once. Those for the host alone are the texts of messages.
    return lambda nodes: {name(node) for node in nodes if node.op != "Const" and devices(node) == {"CPU"}}


def test_the_ops_of_the_cpu_library_are_noticed(host_only):
    nodes = nodes_of(compiled(SPEECH, STREAMS, mode=Mode(score=True)), NATIVE_OPS)
    assert {"NativeLstm2", "CtcFullSum"} <= host_only(nodes)


@pytest.mark.parametrize(
    ("native_ops", "fast"),
    [
        ({"cuda_lstm"}, LSTM_OPS),
        pytest.param({"cudnn_lstm"}, {"CudnnRNNV3", "CudnnRNNBackpropV3"}, marks=pytest.mark.slow),
        pytest.param(set(), set(), marks=pytest.mark.slow),
    ],
)
def test_a_speech_model_with_each_lstm(host_only, native_ops, fast):
    nodes = nodes_of(compiled(SPEECH, STREAMS, mode=Mode(train=True, score=True)), frozenset(native_ops))
    assert {node.op for node in nodes if "Lstm" in node.op or "Cudnn" in node.op} == fast
    assert host_only(nodes) - LSTM_OPS == set()


def test_the_search_of_an_attention_model(host_only):
    network = compile_network(load_config([TESTS.parent / "demos/g2p/g2p.config"]), Mode(search=True, score=True))
    assert host_only(nodes_of(network, frozenset({"cuda_lstm"}))) - LSTM_OPS == set()


@pytest.mark.slow
def test_every_layer_and_loss(host_only):
    gain = {"class": "variable", "shape": (6,)}
    sources = {"gain": gain, "x": {"class": "combine", "kind": "mul", "from": ["data", "gain"]}}
    found = {}
    for file in sorted(TESTS.glob("layers/rows_*.py")):
        for row in runpy.run_path(str(file))["ROWS"]:
            layers = {**sources, **row.helpers, "output": {"from": "x", **row.layer}}
            network = compiled(layers, {**STREAMS, **row.streams}, **{"mode": Mode(score=True), **row.settings})
            for op in host_only(nodes_of(network, frozenset({"cuda_lstm"}))) - LSTM_OPS:
                found.setdefault(op, []).append(str(row))
    assert found == {}
