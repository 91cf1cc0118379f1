"""The tools that work on the results of a training, and the speech demo."""

import functools
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from harness import softmax
from hypothesis import given
from hypothesis import strategies as st

from returnn_tf import load
from returnn_tf.analysis.word_errors import count_word_errors
from returnn_tf.backend.model import write_checkpoint
from tests.engine.runs import ROOT, history, weights, write_config

ATTENTION = """
extern_data["classes"]["vocab"] = {"vocab_file": "vocab", "unknown_label": None}
network = {"output": {"class": "rec", "from": [], "target": "classes", "unit": {
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2},
    "query": {"class": "linear", "from": "prev:output", "n_out": 3, "with_bias": False},
    "sum": {"class": "combine", "kind": "mul", "from": ["base:data", "query"]},
    "weights": {"class": "softmax_over_spatial", "from": "sum"},
    "context": {"class": "eval", "from": "weights", "eval": "source(0) ** 2"},
    "pooled": {"class": "reduce", "mode": "sum", "axis": "T", "from": "context"},
    "prob": {"class": "softmax", "from": "pooled", "target": "classes", "loss": "ce"},
}}}
for row in rows:
    row["classes"] = row["classes"][:2]
numpy.savez("first", **rows[0])
"""


@pytest.fixture
def tool(monkeypatch, capsys):
    def tool(script, *arguments):
        """Returns the exit status and the output."""
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        monkeypatch.setattr(sys, "path", sys.path[:])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / "tools" / script), run_name="__main__")
        return stop.value.code, "".join(capsys.readouterr())

    return tool


words = st.lists(st.sampled_from(["a", "b", "cd"]), max_size=7).map(tuple)


@given(words, words.filter(len))
def test_word_errors_are_the_edit_distance(a, b):
    @functools.cache
    def distance(a, b):
        if not a or not b:
            return len(a + b)
        return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))

    Path("hyps").write_text(repr({"tag": " ".join(a)}))
    Path("refs").write_text(repr({"tag": " ".join(b)}))
    assert count_word_errors(Path("hyps"), Path("refs"), expect_full=True) == (distance(a, b), len(b))


def test_word_error_rate(tool):
    Path("refs").write_text(repr({"a": "one two three four", "b": "five six seven", "c": "unused"}))
    Path("hyps").write_text(repr({"a": [(-1.0, "one too three"), (-2.0, "")], "b": "five six seven eight"}))
    command = ("calculate-word-error-rate.py", "--hyps", "hyps", "--refs", "refs", "--out", "out")
    assert tool(*command) == (0, "WER 42.86% (3 errors in 7 words)\n")
    assert Path("out").read_text() == "42.86\n"
    assert tool(*command, "--expect_full") == (1, "hyps has no hypothesis for 1 references, such as 'c'.\n")


def test_averaging_and_inspecting(tool):
    for epoch, values in ((1, [9]), (2, [1, 2]), (3, [2, 6])):
        write_checkpoint(Path(f"net.00{epoch}"), {"a/W": np.float32(values), "global_step": np.int64(epoch)})
    for which in (["--checkpoints", "002,003"], ["--num_last_checkpoints", 2]):
        assert tool("tf_avg_checkpoints.py", *which, "--prefix", "net.", "--output_path", "mean")[0] == 0
        np.testing.assert_equal(weights("mean"), {"a/W": [1.5, 4], "global_step": 3})
    status, output = tool("tf_avg_checkpoints.py", "--checkpoints", "net.001,net.002", "--output_path", "mean")
    assert (status, "a/W has the shape (1,) in net.001" in output) == (1, True)

    listing = "a/W float32 [2] mean 2.75, deviation 1.25, from 1.5 to 4 global_step int64 [] 3 2 parameters"
    assert tool("tf_inspect_checkpoint.py", "mean.index")[1].split() == listing.split()
    assert tool("tf_inspect_checkpoint.py", "--file_name", "mean", "--tensor_name", "a/W")[1].endswith("[1.5 4. ]\n")


def test_attention_weights(tool, monkeypatch):
    Path("vocab").write_text("a\nb\n$c^$\nd\n")
    assert tool("../rnn.py", write_config(ATTENTION), "++task", "initialize_model", "++model", "net.001")[0] == 0
    command = ("get-attention-weights.py", "run.config", "++load", "net.001", "--num_seqs", 1)
    assert tool(*command, "--output_format", "npy", "--layers", "weights")[0] == 0
    first = np.load("first.npz")
    queries = weights("net.001")["output/rec/query/W"][[0, first["classes"][0]]]
    expected = softmax(np.einsum("sh,th->hst", queries, first["data"]))
    np.testing.assert_allclose(np.load("attention/0-seq-0-output_weights.npy"), expected, atol=1e-6)

    assert tool(*command, "--num_seqs", 0) == (1, "--num_seqs is a number from 1 up, or -1 for all, not 0.\n")
    assert tool(*command, "--dumpdir", "pictures")[0] == 0
    assert [file.read_bytes()[:4] for file in Path("pictures").iterdir()] == [b"\x89PNG"]
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plots]"' in tool(*command)[1]


def test_the_speech_demo_learns_from_a_clone_and_gives_a_graph_for_rasr(tool):
    Path("clone/recordings").mkdir(parents=True)
    for digit in range(10):
        for take in (4, 5):
            tone = np.sin(np.linspace(0, 1, 2400) ** 2 * 300 * (digit + 1))
            soundfile.write(f"clone/recordings/{digit}_tone_{take}.wav", tone / 2, 8000)
    assert tool("../demos/digits/prepare.py", "clone")[0] == 0
    status, output = tool("../rnn.py", ROOT / "demos/digits/digits.config", "++num_epochs", 3)
    assert status == 0, output
    scores = history("digits/model/scores")
    assert scores[3].error["dev_score"] < scores[1].error["dev_score"]

    assert tool("compile_tf_graph.py", ROOT / "demos/digits/digits.config", "--output_file", "graph.meta")[0] == 0
    features = np.random.default_rng(0).normal(size=(9, 40)).astype("float32")
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.compat.v1.train.import_meta_graph("graph.meta").restore(session, "digits/model/net.003")
        data = "extern_data/placeholders/data/data"
        (found,) = session.run("output/output_batch_major:0", {f"{data}:0": [features], f"{data}_dim0_size:0": [9]})
    assert found.shape == (5, 16)
    np.testing.assert_allclose(found, load(ROOT / "demos/digits/digits.config").forward([features])[0], atol=1e-5)
