"""Each kind of graph for RASR gives our own results, on ragged batches, in a process that has only TensorFlow.

RETURNN_TF_OTHER_PYTHONS may list further interpreters, like PATH, that have other versions of TensorFlow.
"""

import functools
import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from decoders import CHOICE, DECODERS, LABELLED, lstm, network, prob
from harness import Net, assert_close, linear
from rasr_exports import export, unknown_to_tensorflow_1

from returnn_tf.backend.model import write_checkpoint
from returnn_tf.native.build import find_library
from returnn_tf.network import Mode

HERE = Path(__file__).parent
PYTHONS = [sys.executable, *filter(None, os.environ.get("RETURNN_TF_OTHER_PYTHONS", "").split(os.pathsep))]
OUTPUT = "output/output_batch_major:0"
WORDS = {"data": {"dim": 4, "sparse": True}, "delayed": {"dim": 4, "sparse": True}}
KEEP = {"initial_state": "keep_over_epoch_no_init"}
# What RETURNN's own tool made returnn_hybrid.meta.gz from.
HYBRID = {
    "fw1": lstm("data", 7),
    "bw1": lstm("data", 7, direction=-1),
    "fw2": lstm(["fw1", "bw1"], 5),
    "bw2": lstm(["fw1", "bw1"], 5, direction=-1),
    "encoder-output": {"class": "copy", "from": ["fw2", "bw2"]},
    "output": {"class": "softmax", "from": "encoder-output", "n_out": 6},
}


class Case:
    """`check` gets what the decoder's function `run` returns."""

    def __init__(self, net, graph, run, check, **arguments):
        self.net, self.graph, self.run, self.check, self.arguments = net, graph, run, check, arguments


def hybrid(folder, by_returnn=False, **flags):
    net = Net(HYBRID, eager=True)
    sequences = net.sequences([5, 2, 4])
    graph = folder / "returnn.meta" if by_returnn else export(folder, HYBRID, **flags)
    if by_returnn:
        graph.write_bytes(gzip.decompress((HERE / "returnn_hybrid.meta.gz").read_bytes()))

    def check(results):
        assert_close([np.array(x[:n]) for x, n in zip(results[0], [5, 2, 4], strict=True)], net.forward(sequences))
        assert np.shape(results[1]) == (3, 5, 10)

    fetches = [OUTPUT, "encoder__output/output_batch_major:0"]
    return Case(net, graph, "forward", check, sequences=[each["data"] for each in sequences], fetches=fetches)


def search(folder):
    layers = DECODERS["attention"]
    net = Net(layers, mode=Mode(search=True), eager=True)
    sequences = net.sequences([4, 2])

    def check(results):
        labels, lengths, scores = results
        found = [(score, np.array(x[:n])) for score, x, n in zip(np.ravel(scores), labels, lengths, strict=True)]
        assert_close([found[:3], found[3:]], net.forward(sequences))

    graph = export(folder, layers, search=1, stock_ops_only=True)
    fetches = [OUTPUT, "output/output_lengths:0", "output/beam_scores:0"]
    return Case(net, graph, "forward", check, sequences=[each["data"] for each in sequences], fetches=fetches)


def carryover(folder):
    net = Net({"output": lstm("data")}, eager=True)
    sequences = net.sequences([4, 3])

    def check(results):
        cells, gates = map(np.array, results)
        rebuilt = np.tanh(cells) * gates[..., -3:]
        assert_close([rebuilt[:4, 0], rebuilt[:3, 1]], net.forward(sequences))

    graph, fetches = export(folder, {"output": lstm("data", **KEEP)}), [f"output/rec/NativeLstm2:{i}" for i in (1, 2)]
    return Case(net, graph, "forward", check, sequences=[each["data"] for each in sequences], fetches=fetches)


def lstm_lm(**state):
    unit = {"output": lstm("data:source", **state)}
    below = {"embed": linear("data:delayed", 3), "lstm": lstm("embed", **state)}
    return {**below, "output": {"class": "rec", "from": "lstm", "unit": unit}}


def transformer_lm(**state):
    if state:
        state["state_var_lengths"] = functools.cache(lambda: tf.compat.v1.placeholder(tf.int32, [None], "lengths"))
    attention = {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 6, "attention_left_only": True}
    unit = {
        "embed": linear("data:source", 3),
        "first": {**attention, **state, "from": "embed"},
        "output": {**attention, **state, "from": "first"},
    }
    return {"output": {"class": "rec", "from": "data:delayed", "unit": unit}}


def language_model(folder, layers, lengths_input=None, **flags):
    net = Net(layers(), WORDS, eager=True)
    sequences, cuts = net.sequences([6, 5]), [[1, 4], [3, 4]]
    pieces = [np.split(each["delayed"], at) for each, at in zip(sequences, cuts, strict=True)]

    def check(results):
        rows = [[call[row][: len(x)] for call, x in zip(results, pieces[row], strict=True)] for row in (0, 1)]
        assert_close(list(map(np.concatenate, rows)), net.forward(sequences))

    graph, calls = export(folder, layers(**KEEP), WORDS, **flags), list(zip(*pieces, strict=True))
    return Case(net, graph, "in_pieces", check, calls=calls, output=OUTPUT, lengths_input=lengths_input)


def label_scorer(folder, layers, scorer, reference=None, context=1, **flags):
    """The reference is a loop that reads the labels as its target."""
    net = Net(reference or layers, LABELLED, layer="output/prob", eager=True)
    inputs = [each["data"] for each in net.sequences([5, 4])]
    labels = np.array([[1, 3, 0, 2, 1], [2, 0, 0, 1, 3], [3, 0, 1, 2, 0], [1, 1, 2, 0, 0]], np.int32)
    hypotheses = [{"data": inputs[i // 2], "classes": x[: len(inputs[i // 2])]} for i, x in enumerate(labels)]
    history = np.pad(labels.T, [(context, 0), (0, 0)], constant_values=CHOICE["initial_output"])

    def check(results):
        assert_close(np.exp(results)[:, 0].swapaxes(0, 1), np.array([x[:4] for x in net.forward(hypotheses)]))

    graph = export(folder, layers, rec_step_by_step="output", **flags)
    previous = [history[step : step + context] for step in range(4)]
    return Case(net, graph, "steps", check, sequences=inputs, labels=previous, scorer=scorer)


def two_labels_of_context(folder):
    unit = {"new": linear("prev:output", 2), "old": linear("prev:older", 2), "prob": prob("data:source", "new", "old")}
    reference = network({**unit, "older": {"class": "copy", "from": "prev:output", "initial_output": 2}}, "encoder")
    unit["older"] = {**CHOICE, "score_dependent": False}
    return label_scorer(folder, network(unit, "encoder", reverse_stochastic_var_order=True), "ffnn", reference, 2)


STOCK = {"stock_ops_only": True}
CASES = {
    "hybrid": hybrid,
    "hybrid in stock ops": functools.partial(hybrid, **STOCK),
    "hybrid that RETURNN exported": functools.partial(hybrid, by_returnn=True),
    "search": search,
    "carryover": carryover,
    "LSTM LM": lambda folder: language_model(folder, lstm_lm),
    "Transformer LM": lambda folder: language_model(folder, transformer_lm, "output/rec/first/lengths:0", **STOCK),
    "attention": lambda folder: label_scorer(folder, DECODERS["attention"], "attention", update_i_in_graph=True),
    "Transformer decoder": lambda folder: label_scorer(folder, DECODERS["transformer"], "attention", **STOCK),
    "state after the label": lambda folder: label_scorer(folder, DECODERS["state after the label"], "attention"),
    "transducer": lambda folder: label_scorer(folder, DECODERS["transducer"], "rnn", **STOCK),
    "feed-forward transducer": two_labels_of_context,
}


def decode(python, folder, jobs):
    libraries = [str(find_library(f"{op}.so")) for op in ("NativeLstm2", "GradOfNativeLstm2")]
    (folder / "jobs.json").write_text(json.dumps([libraries, jobs], default=np.ndarray.tolist))
    subprocess.run([python, HERE / "decoder_process.py", "jobs.json", "results.json"], cwd=folder, check=True)
    return json.loads((folder / "results.json").read_text())


def test_every_kind_of_graph(tmp_path, subtests):
    cases, jobs = {}, {}
    for number, (name, make) in enumerate(CASES.items()):
        (folder := tmp_path / str(number)).mkdir()
        case = cases[name] = make(folder)
        write_checkpoint(folder / "net", {**case.net.values, "global_step": np.int64(0)})
        unknown = unknown_to_tensorflow_1(case.graph)
        assert "RETURNN" in name or unknown <= {"NativeLstm2"}, name
        files = {"graph": str(case.graph), "checkpoint": str(folder / "net")}
        jobs[name] = {**files, "needs_library": bool(unknown), "run": case.run, "arguments": case.arguments}
    assert [name for name, job in jobs.items() if not job["needs_library"]] == [
        *("hybrid in stock ops", "search", "Transformer LM", "Transformer decoder", "transducer")
    ]
    for python in PYTHONS:
        results = decode(python, tmp_path, jobs)
        assert python != sys.executable or results.keys() == cases.keys()
        for name, found in results.items():
            with subtests.test(name, python=python):
                cases[name].check(found)
