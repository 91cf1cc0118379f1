"""Configs that are no network dict on TensorFlow are refused by name."""

import sys

import pytest

from returnn_tf import cli


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('backend = "torch"', "PyTorch backend"),
        ("import torch", "PyTorch backend"),
        ("import returnn.frontend as rf", "PyTorch backend"),
        ("def get_model(**_): pass", "get_model is not supported"),
    ],
)
def test_refusal(text, words, tmp_path, monkeypatch, capsys):
    config = tmp_path / "other.config"
    config.write_text(f"#!rnn.py\n{text}\n")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(sys, "argv", ["rnn.py", str(config)])
    assert cli.main() == 1
    message = capsys.readouterr().err
    assert message.startswith(f"{config}:2:")
    assert words in message
