"""Help, the log's settings, text from the command line, and a reader that leaves."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest

from returnn_tf import cli
from returnn_tf.commands import COMMANDS
from returnn_tf.config import Config
from returnn_tf.errors import UserError
from returnn_tf.log import log
from tests.engine.conftest import in_empty_folder  # noqa: F401

ROOT = Path(__file__).parent.parent


@pytest.fixture
def run(monkeypatch, capsys):
    Path("a.py").write_text("")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["rnn.py", *arguments])
        return cli.main(), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - {"tool"}))
def test_a_commands_help_lists_the_flags_that_it_takes(run, name):
    status, text = run(name, "--help")
    assert status == 0 and text.startswith(f"usage: returnn-tf {name} ")
    for flag in COMMANDS[name].flags:
        assert f"\n  {flag} " in text
        assert "no flag" not in run(name, f"{flag}=")[1]
    assert "no flag --unheard" in run(name, "a.py", "--unheard=")[1]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("a.py", "++log_verbosity", "high"), "log_verbosity takes int"),
        (("a.py", "++", "task", "eval"), "++ needs the name of a setting"),
        (("x" * 5000,), "Cannot read the config"),
    ],
)
def test_a_wrong_argument_gets_one_message(run, arguments, words):
    status, text = run(*arguments)
    assert status == 1 and words in text


def test_a_log_that_is_no_file_is_named(run):
    Path("a.py").write_text("from math import log")
    status, text = run("a.py")
    assert status == 1 and "setting log" in text


@pytest.mark.parametrize("given", ["'one,two'", "['one', __import__('pathlib').Path('two')]"])
def test_the_log_goes_to_every_file(given):
    Path("a.py").write_text(f"log = {given}\nlog_verbosity = [4, 0]")
    cli.open_config(["a.py"])
    log.debug("detail")
    assert Path("one").read_text() == Path("two").read_text() == "detail\n"


def test_text_can_name_a_flag_among_listed_values():
    hint = Literal["bfloat16", False]
    assert [Config({"x": text}).get("x", hint) for text in ("bfloat16", "False", "0")] == ["bfloat16", False, False]
    with pytest.raises(UserError, match="x takes"):
        Config({"x": "true"}).get("x", hint)


def test_text_that_is_nested_too_deeply_is_refused():
    with pytest.raises(UserError, match="x takes"):
        Config({"x": "[" * 100_000}).get("x", dict)


def test_a_reader_that_leaves_ends_the_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, ROOT / "rnn.py", "check", ROOT / "demos" / "12ax.config"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_another_broken_pipe_is_not_hidden():
    def broken():
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        cli.guarded(broken)
