"""A training that loses a worker ends and names it, and the same command goes on to the weights of an unbroken run."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from returnn_tf.backend.collectives import FlatSum
from returnn_tf.backend.runner import Runner
from returnn_tf.engine.state import read_state
from tests.cluster.jobs import PATIENCE, alone, assert_same_result, command, ended, finished, launched, prepare, started
from tests.engine.runs import ROOT, saved

RANDOM = """
network["hidden"].update(dropout=0.2, initial_state="keep_over_epoch")
optimizer, gradient_noise, batching, max_seqs, dev, save_state_seconds = {"class": "adam"}, 0.1, "random", 1, None, 0
"""


def signalled(folder, rank, number, where, call):
    """One worker sends itself a signal in its so-manyth batch, or when the other waits in its so-manyth collective."""
    owner, name = (Runner, "__call__") if where == "batch" else (FlatSum, "add_up")
    method, calls = getattr(owner, name), []

    def counted(*arguments):
        calls.append(None)
        if len(calls) == call and os.environ["RETURNN_TF_RANK"] == str(rank):
            os.kill(os.getpid(), number)
        return method(*arguments)

    setattr(owner, name, counted)
    command(folder)


def position(folder):
    state = read_state(folder / "model/net.state.npz")
    return state.epoch, state.batches, *state.other_batches


@pytest.mark.slow
def test_a_killed_worker_is_named_and_the_job_goes_on():
    whole, broken = prepare("whole", RANDOM), prepare("broken", RANDOM)
    finished(launched(2), command, whole)
    with started(launched(2), signalled, broken, 1, signal.SIGKILL, "collective", 11) as children:
        statuses, outputs = ended(children)
    assert statuses == [1, -signal.SIGKILL]
    assert outputs[0].rstrip().endswith("has died.") and "Worker 1 on" in outputs[0], outputs[0]
    assert position(broken) == (2, 3, 3)
    finished(launched(2), command, broken)
    assert_same_result(whole, broken, tolerance=0)


@pytest.mark.slow
def test_averaged_replicas_go_on_after_the_writer_is_killed():
    settings = {"horovod_reduce_type": "param", "horovod_param_sync_step": 2}
    whole, broken = (prepare(name, RANDOM, **settings) for name in ("whole", "broken"))
    finished(launched(2), command, whole)
    with started(launched(2), signalled, broken, 0, signal.SIGKILL, "batch", 9) as children:
        statuses, outputs = ended(children)
    assert statuses == [-signal.SIGKILL, 1] and "Worker 0 on 127.0.0.1 has died." in outputs[1], outputs[1]
    assert position(broken) == (2, 2, 2)
    finished(launched(2), command, broken)
    assert_same_result(whole, broken, tolerance=0)


@pytest.mark.slow
def test_a_frozen_worker_is_named_and_a_signal_to_one_stops_all():
    folder = prepare("run", RANDOM, worker_timeout=20)
    with started(launched(2), signalled, folder, 1, signal.SIGSTOP, "collective", 4) as children:
        statuses, outputs = ended(children[:1])
    assert statuses == [1] and "Worker 1 on" in outputs[0] and "is frozen" in outputs[0], outputs[0]
    assert position(folder) == (1, 2, 2)

    prepare("run", RANDOM, save_state_seconds=1000)
    with started(launched(2), signalled, folder, 1, signal.SIGTERM, "batch", 2) as children:
        statuses, outputs = ended(children)
    assert statuses == [-signal.SIGTERM] * 2 and "The same command goes on" in outputs[0], outputs
    assert position(folder) == (1, 4, 4)

    alone(folder)
    assert saved(folder / "model") == ["net.001", "net.002"]


@pytest.mark.slow
def test_a_loss_that_is_not_finite_on_one_worker_stops_all_before_the_update():
    network = """
rows[3]["data"][0, 0] = 1e30
network["hidden"] = {"class": "activation", "from": "data", "activation": "square"}
network["mean"] = {"class": "reduce", "from": "data", "mode": "mean", "axis": "T", "is_output_layer": True}
"""
    folder = prepare("run", network, max_seqs=1, save_state_seconds=0)
    with started(launched(2), command, folder) as children:
        statuses, outputs = ended(children)
    assert statuses == [1, 1] and position(folder) == (1, 1, 1)
    assert "Worker 1 on" in outputs[0] and "NaN or inf is 'hidden', in the sequence seq-3." in outputs[0], outputs[0]
    assert "Traceback" not in "".join(outputs)


def run_with(launcher, text="", *settings):
    folder = prepare("launched", text, max_seqs=3, log="log")
    done = subprocess.run(
        [*launcher, "run.config", *settings], cwd=folder, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("epoch 2: score") == (folder / "log").read_text().count("epoch 2: score") == 1
    assert_same_result(folder, alone(prepare("one", max_seqs=6)))
    return done.stdout


@pytest.mark.slow
@pytest.mark.skipif("Open MPI" not in subprocess.getoutput("mpirun --version"), reason="needs Open MPI's mpirun")
def test_mpirun():
    options = "--allow-run-as-root --oversubscribe -bind-to none -mca oob_tcp_if_include lo -np 2".split()  # noqa: SIM905
    horovod = """
use_horovod = config.bool("use_horovod", False)
import TFHorovod
hvd = TFHorovod.get_ctx(config=config)
open(f"rank.{hvd.rank()}.{hvd.size()}.{hvd.local_rank()}.{hvd.local_size()}", "w").close()
"""
    run_with([shutil.which("mpirun"), *options, sys.executable, ROOT / "rnn.py"], horovod, "++use_horovod", "1")
    assert sorted(file.name for file in Path("launched").glob("rank.*")) == ["rank.0.2.0.2", "rank.1.2.1.2"]


@pytest.mark.slow
def test_launch():
    assert "Running on 2 workers" in run_with([sys.executable, ROOT / "rnn.py", "launch", "-n", "2"])
