"""Every page's examples work, in the order in which they stand."""

import ast
import signal
import subprocess

import pytest

from returnn_tf.network.layer import LAYERS
from returnn_tf.network.loss import LOSSES
from tests.docs.given import finish, prepare
from tests.docs.markdown import PAGES, blocks
from tests.docs.reader import Reader

RUN, SHOWN = ("sh", "python", "output"), ("text", "ini")
REFERENCE = ("docs/layers.md", "docs/losses.md")  # tests/test_reference.py runs their examples on data
SLOW = ("README.md", "docs/tutorial.md", "docs/devices.md")  # they train in earnest, or start workers


def examples(page):
    return [block for block in blocks(page) if block.language in RUN and not block.not_run]


def case(page):
    return pytest.param(page, marks=pytest.mark.slow if page in SLOW else ())


@pytest.fixture
def undone(monkeypatch):
    """Examples register classes, and `launch` takes over signals."""
    for registry in (LAYERS, LOSSES):
        monkeypatch.setattr(registry, "_classes", dict(registry.classes))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("page", [case(page) for page in PAGES if page not in REFERENCE and examples(page)])
def test_the_examples_work(page, undone):
    reader = prepare(page)
    for block in examples(page):
        print(f"--- {block.place}")
        reader.follow(block)
    finish(page, reader)


def test_every_block_says_what_it_is():
    assert [block.place for page in PAGES for block in blocks(page) if block.language not in RUN + SHOWN] == []


def test_examples_that_are_not_run_at_least_parse():
    unrun = [block for page in PAGES for block in blocks(page) if block.not_run]
    assert unrun
    for block in unrun:
        if block.language == "python":
            ast.parse(block.code, block.place)
        else:
            assert subprocess.run(["bash", "-n"], input=block.code, text=True, check=False).returncode == 0, block.place


@pytest.mark.parametrize(
    "line",
    [
        "returnn-tf check missing.config",
        "false | cat",
        "make missing",
        'pip install ".[missing]"',
        "pip install other",
        "git --version",
    ],
)
def test_a_broken_command_fails(line):
    with pytest.raises((AssertionError, subprocess.CalledProcessError)):
        Reader().shell(line)


def test_other_output_fails():
    reader = Reader()
    reader.printed = "score   0.25, 3 errors\n"
    reader.expect("score 1.5, 3 ...")
    with pytest.raises(AssertionError):
        reader.expect("score 1.5, 4 errors")
