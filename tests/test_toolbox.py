"""`returnn-tf tool` reaches every script of tools/."""

import sys
from pathlib import Path

import pytest

from returnn_tf.cli import main

SCRIPTS = sorted(file.stem for file in (Path(__file__).resolve().parent.parent / "tools").glob("*.py"))


@pytest.fixture
def tool(monkeypatch, capsys):
    def tool(*arguments):
        """Returns the exit status and the output."""
        monkeypatch.setattr(sys, "argv", ["returnn-tf", "tool", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            sys.exit(main())
        return stop.value.code, "".join(capsys.readouterr())

    return tool


@pytest.mark.parametrize("arguments", [[], ["--help"]])
def test_without_a_name_it_lists_the_tools(tool, arguments):
    status, output = tool(*arguments)
    assert status == 0 and [line.strip() for line in output.splitlines()[3::2]] == SCRIPTS


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_tool_has_its_own_help(tool, name):
    status, output = tool(name, "--help")
    assert status == 0 and output.startswith(f"usage: returnn-tf tool {name}")


def test_a_tool_gets_its_arguments(tool, tmp_path):
    (tmp_path / "found").write_text("{'x': 'a b c'}")
    (tmp_path / "wanted").write_text("{'x': 'a c c d'}")
    result = tool("calculate-word-error-rate", "--hyps", tmp_path / "found", "--refs", tmp_path / "wanted")
    assert result == (0, "WER 50.00% (2 errors in 4 words)\n")


def test_a_wrong_name_gets_the_closest(tool):
    status, output = tool("hdf-dump.py")
    assert status == 1 and "There is no tool 'hdf-dump.py'. Did you mean 'hdf_dump'?" in output


def test_a_tool_takes_settings_anywhere(tool, tmp_path):
    config = tmp_path / "run.config"
    dataset = '{"class": "DummyDataset", "num_seqs": config.int("count", 5), "input_dim": 2, "output_dim": 3}'
    config.write_text(f"#!rnn.py\ntrain = {dataset}")
    assert tool("hdf_dump", config, "++count", 2, tmp_path / "two.hdf")[1].startswith("Wrote 2 sequences")
    assert tool("dump-dataset", "++count=1", config, "--type", "print_tag") == (0, "seq-0\n")
    status, output = tool("dump-dataset", config, "++count")
    assert status == 2 and "++count needs a value" in output
    status, output = tool("dump-dataset", tmp_path / "two.hdf", "++count", 1)
    assert status == 1 and "a dataset was given in place of one" in output
