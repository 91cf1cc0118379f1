"""What workers say to each other, and how they end. These processes run no TensorFlow."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from returnn_tf import cli
from returnn_tf.cluster import switchboard, workers
from returnn_tf.cluster.health import Pulse, find_fault
from returnn_tf.cluster.placement import find_placement
from returnn_tf.config import Config
from returnn_tf.errors import UserError
from tests.cluster.jobs import PATIENCE, ended, finished, launched, started
from tests.engine.runs import ROOT


def in_job(function, timeout=PATIENCE):
    def work():
        with workers.joined(find_placement(), Config({"worker_timeout": timeout})) as own:
            function(own)

    switchboard._SECONDS_OF_GRACE = 2.0
    sys.exit(cli.guarded(work))


def talk(own):
    assert own.exchange(own.rank * 2) == [0, 2, 4]
    assert own.gather({"x": own.rank}) == ([{"x": 0}, {"x": 1}, {"x": 2}] if own.writes else [{"x": own.rank}])
    workers._BYTES_PER_RECEIPT = 500
    for _ in range(2):
        items = (np.full(20, 3 * i + own.rank) for i in range((2, 30, 0)[own.rank]))
        found = [int(item[0]) for item in own.collect(items)]
        assert found == ([0, 1, 3, *range(4, 90, 3)] if own.writes else [])
    with pytest.raises(UserError, match=r"differ in size: 0 has 0, and 2 has 1\. Mend it"):
        own.agree("size", own.rank // 2, "Mend it.")


def test_workers_exchange_gather_and_collect_though_an_earlier_job_left_its_file():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        Path("meeting").write_text(f"127.0.0.1:{closed.getsockname()[1]} old")
        finished([x | {"RETURNN_TF_MEETING": "meeting"} for x in launched(3)], in_job, talk)
    assert not Path("meeting").exists()


def dies(own):
    own.exchange(None)
    if own.rank == 2:
        os.kill(os.getpid(), signal.SIGKILL)
    own.exchange(None)


def freezes(own):
    own.exchange(None)
    if own.rank == 2:
        os.kill(os.getpid(), signal.SIGSTOP)
    own.exchange(None)


def hangs(own):
    time.sleep(PATIENCE * (own.rank == 2))
    own.exchange(None)


def fails(own):
    if own.rank == 2:
        raise UserError("There is no file x.")
    own.exchange(None)


def finishes_early(own):
    if own.rank != 2:
        own.exchange(None)


@pytest.mark.parametrize(
    ("function", "timeout", "fault"),
    [
        (dies, PATIENCE, "has died."),
        (fails, PATIENCE, "has failed.\nThere is no file x."),
        (finishes_early, PATIENCE, "has finished, but the others have not"),
        (freezes, 3, "is frozen or cut off: it has given no sign of life for 3 s."),
        (hangs, 3, "is stuck: it has kept the others waiting for 3 s"),
    ],
)
def test_the_lost_worker_is_named_by_all(function, timeout, fault):
    with started(launched(3), in_job, function, timeout) as children:
        statuses, outputs = ended(children[:2])
    assert statuses == [1, 1]
    assert outputs[0].startswith(f"Worker 2 on {socket.gethostname()} {fault}")
    assert outputs[1].startswith(f"Worker 1 stops. Worker 2 on {socket.gethostname()} {fault.splitlines()[0]}")


def all_fail(own):
    raise UserError("There is no layer x.")


def test_a_mistake_that_all_find_is_reported_once():
    with started(launched(3), in_job, all_fail) as children:
        statuses, outputs = ended(children)
    assert statuses == [1, 1, 1] and "".join(outputs).count("There is no layer x.") == 1, outputs


@pytest.mark.parametrize(("rank", "message"), [(0, "Workers 1, 2 of 3 did not join"), (1, "found no worker 0")])
def test_workers_that_never_come_are_named(rank, message):
    job = workers.joined(find_placement(launched(3)[rank]), Config({"worker_timeout": 0.2}))
    with pytest.raises(UserError, match=f"{message} within 0.2 s"), job:
        pass


def slow(waits):
    return Pulse(waits=waits, still_for=11)


@pytest.mark.parametrize(
    ("pulses", "blamed"),
    [
        ([slow(False), slow(False)], None),  # all read a large corpus
        ([slow(True), Pulse()], None),  # one waits for another that gets on
        ([Pulse(waits=True, still_for=2), slow(False)], None),  # not for long yet
        ([slow(False), slow(True)], 0),
        ([slow(True), slow(True)], 0),  # in a collective that cannot connect
        ([slow(True), Pulse(waits=True, still_for=11, silent_for=9)], None),  # its silence will tell
        ([Pulse(), Pulse(silent_for=11)], 1),
    ],
)
def test_only_a_worker_that_holds_up_others_is_blamed(pulses, blamed):
    fault = find_fault(dict(enumerate(pulses)), 10)
    assert (fault and fault[0]) == blamed


def test_launch_ends_with_its_failed_worker_and_takes_the_others_along():
    Path("run.config").write_text(
        "#!rnn.py\nimport os\nif os.environ['RETURNN_TF_RANK'] == '1':\n    os.kill(os.getpid(), 9)"
    )
    code = "from returnn_tf.cluster import launch; launch._SECONDS_TO_END = 0; launch.launch(['-n', '2', 'run.config'])"
    variables = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stderr) == (137, "Worker 1 was ended by a signal: Killed.\n")


def test_launch_reports_a_missing_config_once():
    done = subprocess.run([sys.executable, ROOT / "rnn.py", "launch", "-n", "3", "x"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "Cannot read the config x: No such file or directory.\n")


@pytest.mark.parametrize("arguments", [["run.config"], ["-n", "0", "run.config"], ["-n", "two", "x"], ["-n", "2"]])
def test_launch_needs_a_count_and_a_config(arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["rnn.py", "launch", *arguments])
    assert cli.main() == 1 and "launch -n 2 train.config" in capsys.readouterr().err
