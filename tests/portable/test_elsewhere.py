"""Every kind of export, written by the command and run by a process that cannot import this package."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from decoders import DECODERS, teacher_forced
from exporting import BLSTM, TRANSFORMER, chain, command, conformer, lstm, save
from harness import Net, assert_close, padded

from returnn_tf.network import Mode

ENCODERS = {"blstm": BLSTM, "conformer": conformer(causal=False), "transformer": TRANSFORMER}
CAUSAL = {"lstms": chain(lstm(), lstm(unit="gru")), "conformer": conformer(causal=True)}
# Saving and loading a SavedModel takes seconds.
FORMATS = ["onnx", pytest.param("savedmodel", marks=pytest.mark.slow)]


def batch_of(net, sequences, key="data"):
    """Its padding holds NaN, or labels that do not exist."""
    data, lengths = padded([sequence[key] for sequence in sequences], net.network.extern_data.streams[key].data)
    return {key: data, f"{key}_lengths": lengths[0]}


def exported(name, network, net, format, *flags):
    assert command("export", save(network, net.values, name), "--format", format, *flags) == 0
    return f"{name}.{format}"


def elsewhere(jobs):
    Path("jobs.pkl").write_bytes(pickle.dumps(jobs))
    subprocess.run(
        [sys.executable, "-I", Path(__file__).with_name("foreign.py"), "jobs.pkl", "results.pkl"], check=True
    )
    return pickle.loads(Path("results.pkl").read_bytes())


def close(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        np.testing.assert_allclose(a, b, rtol=0, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("format", FORMATS)
def test_encoders(format):
    jobs, wanted = {}, {}
    for name, network in ENCODERS.items():
        net = Net(network, eager=True)
        sequences = net.sequences([17, 1, 0, 30])
        inputs = batch_of(net, sequences) | batch_of(net, sequences, "classes")
        jobs[name], wanted[name] = ("whole", exported(name, network, net, format), inputs), net.forward(sequences)
    for name, out in elsewhere(jobs).items():
        assert out.keys() == {"output", "output_lengths"}
        close([x[:n] for x, n in zip(out["output"], out["output_lengths"], strict=True)], wanted[name])
        assert not any(x[n:].any() for x, n in zip(out["output"], out["output_lengths"], strict=True))


@pytest.mark.parametrize("format", ["onnx", "savedmodel"])
def test_beam_search(format):
    net = Net(DECODERS["attention"], mode=Mode(search=True), eager=True)
    sequences = net.sequences([6, 2, 9])
    path = exported("attention", DECODERS["attention"], net, format)
    (out,) = elsewhere({0: ("whole", path, batch_of(net, sequences))}).values()
    for row, beam in enumerate(net.forward(sequences)):
        close(out["output_scores"][row], np.float32([score for score, _ in beam]))
        assert_close(
            [x[:n] for x, n in zip(out["output"][row], out["output_lengths"][row], strict=True)], [x for _, x in beam]
        )


@pytest.mark.parametrize("format", FORMATS)
def test_chunks_give_the_offline_result(format):
    jobs, wanted = {}, {}
    for name, network in CAUSAL.items():
        net = Net(network, eager=True)
        sequences = net.sequences([47, 1, 0, 22])
        path, wanted[name] = exported(name, network, net, format, "--streaming"), net.forward(sequences)
        jobs |= {(name, size): ("chunks", path, *batch_of(net, sequences).values(), size) for size in (1, 7, 20)}
    for (name, _), rows in elsewhere(jobs).items():
        close(rows, wanted[name])


@pytest.mark.parametrize("format", FORMATS)
def test_decoder_steps_give_the_scores_of_training(format):
    jobs, wanted, rows = {}, {}, np.array([1, 0, 1])
    for name in DECODERS if format == "onnx" else ["transformer"]:
        net, sequences, scores = teacher_forced(name)
        path = exported(name.replace(" ", "_"), DECODERS[name], net, format, "--steps")
        labels = np.array([sequences[row]["classes"][:3] for row in rows]).T
        jobs[name] = "steps", path, batch_of(net, sequences), rows, labels
        wanted[name] = np.array([scores[row][:4] for row in rows]).swapaxes(0, 1)
    for name, scores in elsewhere(jobs).items():
        close(scores, wanted[name])


def test_an_lstm_becomes_the_op_of_onnx_with_its_weights_as_constants():
    graph = onnx.load(exported("blstm", BLSTM, Net(BLSTM), "onnx")).graph
    lstms, shapes = [node for node in graph.node if node.op_type == "LSTM"], {x.name: x.dims for x in graph.initializer}
    assert [[shapes[name] for name in node.input[1:4]] for node in lstms] == [[[1, 16, 6], [1, 16, 4], [1, 32]]] * 2
    assert "Loop" not in {node.op_type for node in graph.node}
    onnx.checker.check_model("blstm.onnx", full_check=True)
