"""The benchmarks use the compiler's inner parts, so they are run here at a tiny size, without their peers."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from returnn_tf.config import load_config
from returnn_tf.network import Mode, compile_network

BENCHMARKS = Path(__file__).resolve().parent.parent / "benchmarks"


@pytest.fixture(autouse=True)
def among_the_benchmarks(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", ["blstm", "transformer", "conformer"])
def test_a_workload_compiles(model):
    from workload import Workload

    Path("run.config").write_text(Workload(model, "train", 1).config(Path("start")))
    assert compile_network(load_config(["run.config"]), Mode(train=True, score=True)).objective().dims == ()


@pytest.mark.slow
def test_our_search_does_every_step():
    from search_contestants import BATCH, STEPS, ours

    trial = ours(batches=1)
    assert trial.digest(trial.run()) == BATCH * STEPS


@pytest.mark.slow
def test_the_lstm_agrees_with_keras_and_is_drawn():
    options = ["--peers", "keras", "--rounds", "1", "--seconds", "0", "--save", "lstm.json"]
    subprocess.run([sys.executable, BENCHMARKS / "lstm.py", "10,3,8,16", *options], check=True)
    rows = json.loads(Path("lstm.json").read_text())["rows"]
    assert [list(row["results"]) for row in rows] == [["ours", "keras"]] * 4
    assert [row.get("real_frames") for row in rows] == [None, None, 0.567, 0.567]  # lengths 10, 6 and 1
    assert ["time_over_full" in row for row in rows] == [False, False, True, True]
    subprocess.run([sys.executable, BENCHMARKS / "plot.py", "plot.svg", "--results", "."], check=True)
    assert "LSTM training" in Path("plot.svg").read_text()
