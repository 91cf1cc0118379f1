"""Each task from its config to its files."""

import ast
import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from pathlib import Path

import h5py
import numpy as np
import pytest
import tensorflow as tf
from harness import softmax

from returnn_tf.backend.model import write_checkpoint
from returnn_tf.errors import UserError
from tests.engine.runs import ROOT, history, run, saved, weights, write_config


def posteriors(config, prefix):
    w = weights(prefix)
    hidden = (np.tanh(row["data"] @ w["hidden/W"] + w["hidden/b"]) for row in config.typed_value("rows"))
    return [softmax(x @ w["output/W"] + w["output/b"]) for x in hidden]


def test_a_trained_model_serves_every_task():
    config = run(num_epochs=3, calculate_exp_loss=True)
    expected = posteriors(config, "model/net.003")
    frames, labels = np.concatenate(expected), np.concatenate([row["classes"] for row in config.typed_value("rows")])
    score, last = -np.log(frames[np.arange(len(labels)), labels]).mean(), history()[3].error
    assert (last["dev_score_output"], last["dev_score_output:exp"]) == pytest.approx((score, np.exp(score)), 1e-5)
    assert last["dev_score_output"] < last["train_score_output"] < history()[1].error["train_score_output"]
    assert weights("model/net.003").keys() == {"hidden/W", "hidden/b", "output/W", "output/b", "global_step"}

    (event,) = tf.compat.v1.train.summary_iterator("model/net.tensorboard/events.out.tfevents.000003")
    assert {x.tag: x.simple_value for x in event.summary.value} == pytest.approx(last | {"learning_rate": 0.02})
    assert f"dev {score:.4g}" in Path("model/net.curves.svg").read_text()

    run(task="eval", eval_output_file="scores.py")
    assert ast.literal_eval(Path("scores.py").read_text())["dev"]["score"] == {"cost:output": pytest.approx(score)}

    run(task="forward", forward_data="dev", output_file="out.hdf", load_epoch=2, max_seqs=4)
    with h5py.File("out.hdf") as file:
        order = [int(tag.decode().removeprefix("seq-")) for tag in file["seqTags"]]
        older = posteriors(config, "model/net.002")
        np.testing.assert_allclose(file["inputs"], np.concatenate([older[i] for i in order]), atol=1e-6)

    best = 'network["best"] = {"class": "reduce", "mode": "argmax", "axis": "F", "from": "output"}'
    run(best, task="search", search_data="dev", search_output_layer="best", search_output_file="out.txt")
    assert Path("out.txt").read_text().splitlines() == [str(x.argmax(axis=1).tolist()) for x in expected]

    run(task="compute_priors", output_file="priors")
    np.testing.assert_allclose(np.loadtxt("priors"), np.log(frames.mean(axis=0)), atol=1e-6)
    with pytest.raises(UserError, match="'hidden' gives neither probabilities nor their logarithms"):
        run(task="compute_priors", output_file="others", forward_output_layer="hidden")

    cleanup = {"task": "cleanup_old_models", "cleanup_old_models": {"keep_last_n": 1, "keep_best_n": 0, "keep": [1]}}
    run(**cleanup, dry_run=True)
    assert len(saved()) == 3
    run(**cleanup)
    assert (saved(), list(Path("model").glob("net.002*"))) == (["net.001", "net.003"], [])


def test_initial_values_follow_from_the_seed():
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        run(task="initialize_model", model=name, random_seed=seed)
    np.testing.assert_equal(weights("a"), weights("b"))
    assert not np.array_equal(weights("a")["hidden/W"], weights("c")["hidden/W"])


def test_an_import_starts_at_step_0_and_the_rate_may_follow_the_step():
    run(num_epochs=1, model="old")
    warm_up = """
def dynamic_learning_rate(*, global_train_step, learning_rate, **kwargs):
    import tensorflow as tf
    return learning_rate * tf.cast(global_train_step, tf.float32)
"""
    run(warm_up, import_model_train_epoch1="old.001")
    np.testing.assert_equal(weights("model/net.001"), weights("old.001"))
    assert not np.array_equal(weights("model/net.002")["output/b"], weights("old.001")["output/b"])


def test_preloading():
    run(task="initialize_model", model="old", random_seed=7)
    extra = 'network["old_hidden"] = dict(network["hidden"], is_output_layer=True)\nnum_epochs = 1\nlearning_rate = 0'
    entry = {"filename": "old", "init_for_train": True}
    renamed = entry | {"ignore_params_prefixes": ["hidden/", "output/"], "ignore_missing": True}
    run(extra, preload_from_files={"a": entry | {"prefix": "old_"}, "b": renamed})
    new, old = weights("model/net.001"), weights("old")
    assert [np.array_equal(new[name], old["hidden/W"]) for name in ("old_hidden/W", "hidden/W")] == [True, False]
    with pytest.raises(UserError, match="No parameter has the prefix 'odl_'"):
        run(extra, model="other", preload_from_files={"a": entry | {"prefix": "odl_"}})
    with pytest.raises(UserError, match="old has no parameter old_hidden/W"):
        run(extra, model="other", preload_from_files={"a": entry})


def test_names_from_older_releases_of_returnn_are_found():
    write_checkpoint(Path("old"), {"a-b/W": np.eye(3, dtype="float32"), "a-b/b": np.ones(3, "float32")})
    net = {"a-b": {"class": "linear", "from": "data", "n_out": 3}, "output": {"class": "copy", "from": "a-b"}}
    config = run(task="forward", network=net, load="old", forward_data="dev", output_file="out.hdf")
    with h5py.File("out.hdf") as file:
        np.testing.assert_allclose(file["inputs"][:3], config.typed_value("rows")[4]["data"] + 1)


def test_streams_on_one_axis_must_have_one_length():
    shared = """
from returnn.tensor import batch_dim
from returnn.tf.util.data import FeatureDim, SpatialDim

time = SpatialDim("time")
extern_data = {
    "data": {"dim_tags": [batch_dim, time, FeatureDim("in", 3)]},
    "classes": {"dim_tags": [batch_dim, time], "sparse_dim": FeatureDim("out", 4)},
}
network["hidden"] = {"class": "rec", "unit": "lstm", "from": "data", "n_out": 2}
rows[1]["classes"] = rows[1]["classes"][:3]
"""
    with pytest.raises(UserError, match=r"must have the same length, but have \d and \d in the sequence 'seq-1'"):
        run(shared)


def test_a_growing_lstm_keeps_each_gate_and_each_checkpoint_finds_its_net():
    growing = """
def get_network(epoch, **_):
    lstm = {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 1 + epoch}
    return {**network, "hidden": lstm, "#copy_param_mode": "subset"}
"""
    run(growing, learning_rate=0.0, dev=None)
    old, new = (weights(f"model/net.00{epoch}")["hidden/rec/W_re"] for epoch in (1, 2))
    np.testing.assert_equal(new.reshape(3, 4, 3)[:2, :, :2], old.reshape(2, 4, 2))
    run(growing, task="forward", load_epoch=1, forward_data="train", forward_output_layer="hidden", output_file="h.hdf")
    with h5py.File("h.hdf") as file:
        assert file["inputs"].shape == (34, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            'network["root"] = {"class": "activation", "from": "data", "activation": "sqrt"}\n'
            'network["hidden"]["from"] = "root"',
            "batch 1 of epoch 1.* first layer with NaN or inf is 'root', in the sequences seq-1, seq-4.$",
        ),
        (
            'network["root"] = {"class": "eval", "from": "data", "eval": "tf.sqrt(source(0))"}\n'
            'network["hidden"]["from"] = "root"',
            "first layer with NaN or inf is 'root', in the sequences seq-1, seq-4.$",
        ),
        (
            'network["big"] = {"class": "eval", "from": "data", "eval": "(source(0) - abs(source(0))) * 1e30", '
            '"loss": "mse", "target": "data"}',
            "not the loss of 'big', in the sequences seq-1, seq-4.$",
        ),
        (
            'network["root"] = {"class": "eval", "from": "hidden", "eval": "tf.sqrt(source(0) * 0.0)"}\n'
            'network["output"]["from"] = "root"',
            "The parameter hidden/W is not finite after batch 1 of epoch 1",
        ),
    ],
    ids=["joined frames", "whole sequences", "in the loss", "in the gradient"],
)
def test_a_loss_that_is_not_finite_is_traced_to_its_source(change, message):
    positive = "for i, row in enumerate(rows): row['data'] = abs(row['data']) * (-1 if i in (1, 4) else 1)\n"
    with pytest.raises(UserError, match=message):
        run(positive + change)
    assert saved() == []


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"distributed_tf": True}, "distributed_tf, but it is not supported"),
        ({"task": "serach"}, "Did you mean 'search'"),
        ({"task": "eval"}, "There is no model to load"),
        ({"start_epoch": 3}, "There is no checkpoint of epoch 2"),
        ({"learning_rates": [0.1, -0.1]}, "from 0 up, unlike -0.1"),
        ({"save_interval": 0}, "must be at least 1"),
        ({"learning_rate_control": "newbob_multi"}, "Did you mean 'newbob_multi_epoch'"),
        ({"cleanup_old_models": {"keep_last_n": 0}}, "keep_last_n must be at least 1"),
        ({"model": "run.config/net"}, "Cannot write to the folder run.config"),
    ],
)
def test_mistakes_in_settings_are_named(settings, message):
    with pytest.raises(UserError, match=message):
        run(**settings)


def test_a_log_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr("returnn_tf.engine.progress.SECONDS_BETWEEN_LINES", 0)
    run(num_epochs=1, log="log", update_on_device=True, tf_log_memory_usage=True)
    output = capsys.readouterr().out
    assert "\nepoch 1 100% score " in output
    assert output.replace("\n", "").isprintable()
    assert output == Path("log").read_text()


def test_a_terminal_gets_a_bar_and_no_noise():
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    command = [sys.executable, ROOT / "rnn.py", write_config(), "++num_epochs", "1"]
    done = subprocess.run(command, stdout=theirs, stderr=subprocess.PIPE, env=environment, check=True)
    output = os.read(ours, 2**16).decode()
    os.close(ours)
    os.close(theirs)
    assert "\repoch 1   0% " in output
    assert done.stderr == b""
    assert [line.rpartition("\r")[2].split()[0] for line in output.split("\r\n")[:-1]] == ["The", "epoch", "dev:"]


def test_tensorflow_is_not_imported_for_a_mistake():
    faulty = write_config('dev = {"class": "HDFDataset", "files": ["none.hdf"]}')
    code = "import sys; from returnn_tf import cli; print(cli.main(), 'tensorflow' in sys.modules)"
    command = [sys.executable, "-c", code, faulty]
    assert subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(ROOT)}) == b"1 False\n"


def test_the_initial_model_can_be_saved_and_outlives_the_cleanup():
    run(save_epoch1_initial_model=True, cleanup_old_models={"keep_last_n": 1, "keep_best_n": 0, "keep": []})
    run(task="initialize_model", model="fresh")
    assert saved() == ["net.000", "net.002"]
    np.testing.assert_equal(weights("model/net.000"), weights("fresh"))
