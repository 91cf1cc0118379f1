"""Learning rates, their file, the choice of checkpoints to keep, and the nets of stages, all as plain data."""

import math
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.config import Config
from returnn_tf.engine.cleanup import Cleanup
from returnn_tf.engine.curves import draw_curves
from returnn_tf.engine.schedule import Control, Schedule
from returnn_tf.engine.score_file import EpochData, format_history, parse_history
from returnn_tf.engine.stages import Stages, use_stage
from returnn_tf.errors import UserError

SCORES = [4.0, 2.0, 2.0, 1.0, 1.0, 1.0, 1.0]
MULTI = {"newbob_multi_num_epochs": 2}


@pytest.mark.parametrize(
    ("control", "options", "rates"),
    [
        ("constant", {"learning_rates": {2: 3, 4: 5}}, [8, 3, 3, 5, 5, 5, 5]),
        ("newbob", {}, [8, 8, 8, 4, 4, 2, 1]),
        ("newbob", {"min_learning_rate": 3}, [8, 8, 8, 4, 4, 3, 3]),
        ("newbob", {"newbob_learning_rate_growth": 2}, [8, 8, 16, 8, 16, 8, 4]),
        ("newbob", {"learning_rate_growth": 2, "newbob_learning_rate_growth": 3}, [8, 8, 16, 8, 16, 8, 4]),
        ("newbob", {"learning_rate_decay": 0.25, "newbob_learning_rate_decay": 0.9}, [8, 8, 8, 2, 2, 0.5, 0.125]),
        ("newbob", {"learning_rate_control_min_num_epochs_per_new_lr": 3}, [8, 8, 8, 4, 4, 4, 2]),
        ("newbob", {"learning_rate_control_error_measure": "dev_error"}, [8, 8, 4, 2, 1, 0.5, 0.25]),
        ("newbob", {"learning_rate_control_error_measure": ["other", "dev_error"]}, [8, 8, 4, 2, 1, 0.5, 0.25]),
        ("newbob", {"newbob_relative_error_threshold": -0.7}, [8, 8, 8, 4, 4, 2, 1]),
        (
            "newbob",
            {"newbob_relative_error_threshold": -0.7, "newbob_relative_error_div_by_old": True},
            [8, 8, 4, 2, 1, 0.5, 0.25],
        ),
        (
            "newbob",
            {"newbob_relative_error_threshold": -1.5, "learning_rate_control_relative_error_relative_lr": True},
            [8, 8, 4, 2, 2, 1, 0.5],
        ),
        ("newbob_abs", {"newbob_error_threshold": -1.5}, [8, 8, 8, 4, 2, 1, 0.5]),
        ("newbob_multi_epoch", MULTI, [8, 8, 8, 8, 8, 8, 4]),
        ("newbob_multi_epoch", MULTI | {"newbob_relative_error_threshold": -0.6}, [8, 8, 8, 8, 4, 4, 2]),
        (
            "newbob_multi_epoch",
            MULTI | {"newbob_relative_error_threshold": -0.6, "newbob_multi_update_interval": 1},
            [8, 8, 8, 4, 2, 1, 0.5],
        ),
    ],
)
def test_rates(control, options, rates):
    config = Config({"learning_rate": 8, "learning_rate_control": control, "learning_rate_file": "scores", **options})
    found = []
    for epoch, score in enumerate(SCORES, 1):
        schedule = Schedule(config)  # from the file, each time
        found.append(schedule.start(epoch))
        schedule.record(epoch, {"dev_score": score, "dev_error": 0.5})
    assert found == rates


@pytest.mark.parametrize(
    ("keys", "measure"),
    [
        (["train_score", "dev_error", "dev_score"], "dev_score"),
        (["dev_score_ctc", "dev_score_output/output_prob", "dev_score_output/aux"], "dev_score_output/output_prob"),
        (["train_error", "train_score"], "train_score"),
    ],
)
def test_the_measure(keys, measure):
    assert Control(Config()).measure_among(dict.fromkeys(keys, 1.0)) == measure


def test_the_rate_stays_when_the_measure_changes_its_key():
    history = {1: EpochData(1.0, {"dev_score": 1.0}), 2: EpochData(1.0, {"dev_score_output": 1.0})}
    assert Control(Config({"learning_rate_control": "newbob"})).rate(history, 3) == 1.0


scores = st.dictionaries(st.text(max_size=5) | st.sampled_from(["dev_score", "a<b_error"]), st.floats(allow_nan=False))


@settings(max_examples=50)
@given(st.dictionaries(st.integers(1, 999), st.builds(EpochData, st.floats(0, 10), scores), min_size=1, max_size=4))
def test_a_history_is_read_back_and_drawn(history):
    assert parse_history(format_history(history), "scores") == history
    assert ET.fromstring(draw_curves(history)).tag.endswith("svg")


def test_the_file_as_returnn_and_editors_save_it():
    text = "\n{1: EpochData(learningRate=np.float32(0.5), error={':meta:device': 'cpu', 'a': nan, 'b': -inf}),\n}\n  "
    Path("scores").write_text(text, encoding="utf-8-sig", newline="\r\n")
    data = Schedule(Config({"learning_rate_file": "scores", "learning_rates": [3.0]})).history[1]
    assert (data.learning_rate, list(data.scores), data.scores["b"]) == (0.5, ["a", "b"], -math.inf)
    assert math.isnan(data.scores["a"])


@pytest.mark.parametrize(
    "entry",
    [
        "1: EpochData(learningRate=0,5)",
        "1: EpochData(learningRate='x')",
        "1: 0.5",
        "1: EpochData(error=open('f', 'w'))",
    ],
)
def test_a_faulty_file_names_its_line_and_is_not_run(entry):
    with pytest.raises(UserError, match=r"^scores:2: "):
        parse_history(f"{{\n{entry},\n}}", "scores")
    assert not Path("f").exists()


@pytest.mark.parametrize(
    ("options", "last", "kept"),
    [
        ({}, 4, {1, 2, 3, 4}),
        ({"keep_best_n": 0}, 10, {4, 5, 8, 9, 10}),
        ({"keep_best_n": 0}, 50, {5, 10, 20, 40, 49, 50}),
        ({"keep_best_n": 0, "keep_last_n": 1}, 250, {20, 40, 80, 160, 250}),
        ({"keep_best_n": 2, "keep_last_n": 1, "keep": [1]}, 12, {1, 6, 7, 12}),
    ],
)
def test_cleanup_keeps(options, last, kept):
    history = {epoch: EpochData(1, {"dev_score": abs(epoch - 7), "dev_error": 0}) for epoch in range(1, last + 1)}
    assert Cleanup(**options).kept(list(history), history) == kept


def chain():
    return {"a": {"from": "data"}, "b": {"from": "a"}, "c": {"from": ["b"]}, "output": {"from": "c"}}


@pytest.mark.parametrize("algorithm", [None, "from_input"])
def test_default_pretraining_adds_a_layer_at_a_time(algorithm):
    settings = {"pretrain": "default", "pretrain_repetitions": [1, 2], "pretrain_construction_algo": algorithm}
    stages = Stages(Config({"network": chain(), **settings}))
    sources = [stages.of(epoch).layers["output"]["from"] for epoch in range(1, 7)]
    assert (sources, stages.pretraining_epochs) == ([["a"], ["b"], ["b"], "c", "c", "c"], 5)
    assert [stages.of(e).same_as(stages.of(e + 1)) for e in range(1, 6)] == [False, True, False, True, True]


def test_the_settings_of_a_stage_end_with_it():
    config = Config(
        {"max_seqs": 9, "get_network": lambda epoch, **_: {"#config": {"max_seqs": 1} if epoch < 3 else {}}}
    )
    stages, seen = Stages(config), []
    for epoch in (1, 2, 3):
        stages.enter(stages.of(epoch))
        seen.append(config.int("max_seqs"))
    assert (seen, config.typed_value("network")) == ([1, 1, 9], {})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"pretrain": {"construction_algo": lambda idx, net_dict: net_dict}}, "must return None"),
        ({"pretrain": {"repetition": 2}}, "Did you mean 'repetitions'"),
        ({"get_network": lambda epoch, **_: None}, "get_network for epoch 1 gave None"),
    ],
)
def test_mistakes_in_stages_are_named(given, message):
    with pytest.raises(UserError, match=message):
        use_stage(Config({"network": chain(), **given}), 1)


def test_stages_that_differ_only_in_settings_are_checked_once():
    def construct(idx, net_dict):
        return net_dict | {"#config": {"learning_rate": idx}, "a": {"n_out": idx // 50}} if idx < 100 else None

    stages = Stages(Config({"network": chain(), "pretrain": {"construction_algo": construct}}))
    assert [stage.layers["a"] for stage in stages.known_ahead()] == [{"n_out": 0}, {"n_out": 1}, {"from": "data"}]
