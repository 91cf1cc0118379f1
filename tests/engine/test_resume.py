"""However a training is stopped, the same command goes on to the weights of an unbroken run."""

import errno
import os
import signal
from pathlib import Path

import numpy as np
import pytest

from returnn_tf.engine.guards import only_run_on
from returnn_tf.engine.score_file import EpochData
from returnn_tf.engine.state import State, read_state, write_state
from returnn_tf.errors import UserError
from tests.engine.runs import history, run, run_in_child, saved, weights, write_config

RANDOM_TRAINING = """
def spec_augment(source, self, **kwargs):
    import tensorflow as tf
    x = source(0, enforce_batch_major=True)

    def blank_a_frame(i, x):
        frame = tf.random.uniform([tf.shape(x)[0], 1], 0, tf.shape(x)[1], tf.int32)
        return i + 1, x * tf.cast(tf.range(tf.shape(x)[1]) != frame, tf.float32)[:, :, None]

    def masked():
        count = tf.random.uniform([], 1, 4, tf.int32)
        return tf.while_loop(lambda i, _: i < count, blank_a_frame, (0, x))[1]

    return self.network.cond_on_train(masked, lambda: x)

network["augmented"] = {"class": "eval", "from": "data", "eval": spec_augment}
network["hidden"].update({"from": "augmented", "dropout": 0.2})
optimizer = {"class": "adam"}
batching = "random"
max_seqs = 2
learning_rate_control = "newbob_abs"
newbob_error_threshold = -0.03
cleanup_old_models = {"keep_best_n": 0, "keep": []}
num_epochs = 8
save_state_seconds = config.float("save_state_seconds", 0)
"""
# Each of these runs gets further than the one before. An epoch has 3 batches, and so has its dev pass.
STOPS = [
    {"before_writing": "net.state.npz"},
    {"in_batch": 3},
    {"before_writing": "net.001.state.npz"},
    {"before_writing": "net.002.data-00000-of-00001"},
    {"before_writing": "net.003.meta"},
    {"before_writing": "net.004.index"},
    {"before_writing": "scores"},
    {"in_batch": 2},  # of a dev pass
    {"before_writing": "events.out.tfevents.000005"},
    {"before_writing": "net.curves.svg"},
]


def assert_same_training(a, b, last):
    one, other = weights(f"{a}/model/{last}"), weights(f"{b}/model/{last}")
    assert {name: x.tobytes() for name, x in one.items()} == {name: x.tobytes() for name, x in other.items()}
    assert history(f"{a}/scores") == history(f"{b}/scores")
    assert sorted(os.listdir(f"{a}/model")) == sorted(os.listdir(f"{b}/model"))


@pytest.fixture
def enter(tmp_path, monkeypatch):
    def enter(name):
        (tmp_path / name).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / name)
        return tmp_path / name

    return enter


def test_kills_and_signals_change_no_bit(enter):
    whole = enter("whole")
    run(RANDOM_TRAINING)
    assert len({data.learning_rate for data in history().values()}) > 1

    broken = enter("broken")
    write_config(RANDOM_TRAINING)
    for stop in STOPS:
        status, output = run_in_child(**stop)
        assert status == -signal.SIGKILL, (stop, output)
        assert all(weights(f"model/{name}") for name in saved())
    write_config(RANDOM_TRAINING + "save_state_seconds = 1000")
    for number, expected, done in ((signal.SIGTERM, -signal.SIGTERM, 1), (signal.SIGINT, 130, 2)):
        status, output = run_in_child(in_batch=1, number=number)
        assert (status, "The same command goes on" in output) == (expected, True), output
        state = read_state(Path("model/net.state.npz"))
        assert (state.epoch, state.batches) == (6, done)
    run(RANDOM_TRAINING)
    assert_same_training(whole, broken, "net.008")


def test_a_run_goes_on_across_stages_unsaved_epochs_and_summed_gradients(enter, monkeypatch):
    settings = """
def narrow(idx, net_dict):
    net_dict["hidden"]["n_out"] = 3
    return None if idx else net_dict

pretrain = {"construction_algo": narrow, "repetitions": 2, "copy_param_mode": "subset"}
optimizer = {"class": "momentum", "momentum": 0.9}
accum_grad_multiple_step, gradient_noise, batch_size, save_interval, num_epochs = 2, 0.1, 12, 2, 4
"""
    whole = enter("whole")
    run(settings)
    broken = enter("broken")
    write_config(settings)
    for epoch in (1, 2, 3):
        assert run_in_child(before_writing=f"events.out.tfevents.{epoch:06}")[0] == -signal.SIGKILL
    run(settings)
    assert_same_training(whole, broken, "net.pretrain.004")


@pytest.mark.parametrize("file", ["net.003.index", "net.003.data-00000-of-00001"])
def test_a_damaged_newest_checkpoint_is_named_and_made_again(file, capsys):
    run(adam=True, num_epochs=3)
    before = weights("model/net.003")
    Path("model", file).write_bytes(Path("model", file).read_bytes()[:-20] + bytes(20))
    run(adam=True, num_epochs=3)
    assert "The checkpoint model/net.003 is damaged" in capsys.readouterr().out
    np.testing.assert_equal(weights("model/net.003"), before)


def test_a_run_does_not_replace_checkpoints_if_it_can_read_none():
    Path("model").mkdir()
    for epoch in (1, 2):
        Path(f"model/net.00{epoch}.index").write_text("of another kind")
    with pytest.raises(UserError, match=r"net\.001 is damaged"):
        run()
    assert Path("model/net.002.index").read_text() == "of another kind"


def test_checkpoints_without_a_sound_state_go_on_and_get_their_missing_scores(capsys):
    run(num_epochs=1)
    dev_score = history()[1].error["dev_score"]
    Path("model/net.001.state.npz").write_text("cut off")
    Path("scores").write_text("{1: EpochData(learningRate=0.5, error={'train_score': 2.0})}")
    run()
    assert "net.001.state.npz is damaged" in capsys.readouterr().out
    assert (history()[1].error["dev_score"], history()[2].learning_rate) == (dev_score, 0.5)


def test_a_full_disk_leaves_the_older_checkpoint_and_no_scraps(monkeypatch):
    run(num_epochs=1)
    before, listing = weights("model/net.001"), set(os.listdir("model"))

    def full_at_the_data(descriptor):
        if Path("model/net.002.state.npz").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_at_the_data)
    with pytest.raises(UserError, match=r"Cannot write the checkpoint model/net\.002: No space left"):
        run()
    assert set(os.listdir("model")) - listing == {"net.002.state.npz"}
    np.testing.assert_equal(weights("model/net.001"), before)


def test_a_second_run_on_a_model_is_refused():
    write_config()
    with only_run_on(Path("model/net")):
        status, output = run_in_child()
    assert (status, saved()) == (1, [])
    assert "Another run is training model/net" in output


def test_state_files_of_format_1_stay_readable():
    header = """{"format": 1, "epoch": 3, "batches": 7, "batching": "ab", "follows": 2, "global_step": 40,
        "sums": [["score", "output", 1.5]], "history": "{2: EpochData(learningRate=0.1, error={'dev_score': 2.0})}"}"""
    arrays = {"parameters/a/W": [1.0], "optimizer/a/W/Adam/m": [2.0], "kept/h": [3.0]}
    np.savez("old.npz", header=np.frombuffer(header.encode(), np.uint8), **arrays)
    scores, sums = {2: EpochData(0.1, {"dev_score": 2.0})}, [["score", "output", 1.5]]
    assert read_state(Path("old.npz")) == State(
        3, 7, "ab", 2, 40, sums, scores, {"a/W": 1.0}, {"a/W/Adam/m": 2.0}, {"h": 3.0}
    )


def test_a_state_file_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("returnn_tf.engine.state.FORMAT", 2)
        write_state(Path("model/net.state.npz"), State(1))
    with pytest.raises(UserError, match="has the format 2"):
        run()
