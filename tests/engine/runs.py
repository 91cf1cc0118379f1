"""Small configs, and ways to run them: in this process, or in a child that can be killed."""

import multiprocessing
import os
import signal
import sys
from pathlib import Path
from unittest import mock

from returnn_tf import cli
from returnn_tf.backend.model import CheckpointFile
from returnn_tf.backend.runner import Runner
from returnn_tf.engine import run_task
from returnn_tf.engine.score_file import parse_history

ROOT = Path(__file__).parents[2]
CONFIG = """#!rnn.py
import numpy

rng = numpy.random.RandomState(1)
rows = [
    {"data": rng.normal(size=(n, 3)).astype("float32"), "classes": rng.randint(4, size=n).astype("int32")}
    for n in (7, 4, 9, 5, 3, 6)
]
train = dev = {"class": "StaticDataset", "data": rows, "output_dim": {"data": (3, 2), "classes": (4, 1)}}
extern_data = {"data": {"dim": 3}, "classes": {"dim": 4, "sparse": True}}
network = {
    "hidden": {"class": "linear", "from": "data", "activation": "tanh", "n_out": 5},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
device = "cpu"
batch_size = 100
learning_rate = 0.02
num_epochs = 2
model = "model/net"
learning_rate_file = "scores"
"""


def write_config(text=""):
    Path("run.config").write_text(CONFIG + text, encoding="utf-8")
    return "run.config"


def run(text="", **settings):
    """In the current folder. Returns the config."""
    config = cli.open_config([write_config(text + "".join(f"\n{key} = {x!r}" for key, x in settings.items()))])
    run_task(config)
    return config


def weights(prefix):
    return dict(CheckpointFile(Path(prefix)))


def history(file="scores"):
    return parse_history(Path(file).read_text(), file)


def saved(folder="model"):
    return sorted(file.stem for file in Path(folder).glob("[!.]*.index"))


def run_in_child(*, before_writing=None, in_batch=None, number=signal.SIGKILL):
    """Runs run.config, which signals itself just before a file gets its name, or in its so-manyth batch.

    Returns the exit status and the output.
    """
    child = start_child(_child, before_writing, in_batch, number)
    child.join()
    return child.exitcode, Path("output").read_text()


def start_child(function, *arguments):
    """TensorFlow cannot be forked once it has run, so a server that has only imported it makes the children."""
    context = multiprocessing.get_context("forkserver")
    layers = [f"returnn_tf.layers.{file.stem}" for file in ROOT.glob("layers/[a-z]*.py")]
    context.set_forkserver_preload([__name__, "returnn_tf.backend.updates", "returnn_tf.native.library", *layers])
    child = context.Process(target=function, args=arguments)
    with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # the server does not get sys.path
        child.start()
    return child


def _child(before_writing, in_batch, number):
    replace, call, batches = os.replace, Runner.__call__, []

    def replace_or_die(source, target):
        if before_writing and Path(target).name == before_writing:
            os.kill(os.getpid(), number)
        replace(source, target)

    def call_or_die(runner, *arguments):
        batches.append(None)
        if len(batches) == in_batch:
            os.kill(os.getpid(), number)
        return call(runner, *arguments)

    os.replace, Runner.__call__ = replace_or_die, call_or_die
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with open("output", "w") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    sys.argv = ["rnn.py", "run.config"]
    sys.exit(cli.main())
