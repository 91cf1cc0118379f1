"""Jobs of real processes on loopback. They are forked from a server that has imported TensorFlow, and not run it."""

import os
import signal
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from returnn_tf import cli, engine
from returnn_tf.cluster.placement import find_placement
from returnn_tf.engine.team import assembled
from tests.engine.runs import CONFIG, history, start_child, weights

PATIENCE = 240
# 11 sequences, so that the shares are of unequal size.
DATA = """
rows = [
    {"data": rng.normal(size=(n, 3)).astype("float32"), "classes": rng.randint(4, size=n).astype("int32")}
    for n in (7, 4, 9, 5, 3, 6, 8, 2, 10, 1, 11)
]
train = dev = eval_data = {"class": "StaticDataset", "data": rows, "output_dim": {"data": (3, 2), "classes": (4, 1)}}
network["hidden"] = {"class": "rec", "unit": "lstm", "from": "data", "n_out": 5}
batch_size = 1000
"""


def prepare(folder, text="", **settings):
    Path(folder).mkdir(exist_ok=True)
    lines = "".join(f"\n{key} = {value!r}" for key, value in settings.items())
    Path(folder, "run.config").write_text(CONFIG + DATA + text + lines, encoding="utf-8")
    return Path(folder).absolute()


def launched(count):
    """The environment of each worker."""
    return [{"RETURNN_TF_RANK": str(rank), "RETURNN_TF_WORKERS": str(count)} for rank in range(count)]


@contextmanager
def started(environments, function, *arguments):
    children = [start_child(_work, rank, variables, function, arguments) for rank, variables in enumerate(environments)]
    try:
        yield children
    finally:
        for child in children:
            child.kill()
            child.join()


def ended(children):
    """Their exit statuses, and their outputs."""
    deadline = time.monotonic() + PATIENCE
    for child in children:
        child.join(max(deadline - time.monotonic(), 0))
    return [child.exitcode for child in children], [file.read_text() for file in sorted(Path().glob("output.?"))]


def finished(environments, function, *arguments):
    """The outputs of a job that must end well."""
    with started(environments, function, *arguments) as children:
        statuses, outputs = ended(children)
    assert statuses == [0] * len(children), "\n".join(outputs)
    return outputs


def command(folder):
    os.chdir(folder)
    sys.argv = ["rnn.py", "run.config"]
    sys.exit(cli.main())


def tasks_of(*folders):
    """Runs the config of each folder in one job, as starting one takes longer than any of them."""
    with assembled(cli.open_config([f"{folders[0]}/run.config"]), find_placement()) as team:
        for folder in folders:
            os.chdir(folder)
            config = cli.load_config(["run.config"])
            engine._SHARED_TASKS[config.value("task", "train")](config, team)


def alone(folder, *arguments):
    """In this process, on one device."""
    before = Path.cwd()
    os.chdir(folder)
    try:
        engine.run_task(cli.open_config(["run.config", *arguments]))
    finally:
        os.chdir(before)
    return folder


def assert_same_result(one, other, epoch=2, tolerance=2e-5):
    a, b = (weights(f"{folder}/model/net.{epoch:03}") for folder in (one, other))
    assert a.keys() == b.keys()
    for name in a:
        np.testing.assert_allclose(a[name], b[name], rtol=tolerance, atol=tolerance, err_msg=name)
    a, b = (history(f"{folder}/scores")[epoch].error for folder in (one, other))
    assert a.keys() == b.keys()
    np.testing.assert_allclose([a[key] for key in a], [b[key] for key in a], rtol=max(tolerance, 1e-12))


def _work(rank, variables, function, arguments):
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open(f"output.{rank}", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    function(*arguments)
