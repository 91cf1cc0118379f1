"""The commands of `make demo-translation`, on a made-up corpus and with a smaller net."""

import gzip
import os
import random
import runpy
import shlex
import string
import subprocess
import sys
from pathlib import Path

import pytest
import sacrebleu

from returnn_tf.log import log

ROOT = Path(__file__).resolve().parent.parent
ANSWER = "Ein Hund läuft, und zwei Kinder spielen."
SMALL = "++width 16 ++encoder_layers 1 ++decoder_layers 1 ++num_epochs 6 ++warm_up_steps 1 ++peak_rate 0.05"


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs a script in this process, which has imported TensorFlow already. Returns its output."""
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", log.propagate)

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as stop:
            assert not stop.code, (stop.code, capsys.readouterr())
        return capsys.readouterr().out

    return run


def write_clone(folder):
    """Every sentence has the same translation, which a few steps can learn. Random words fill the vocabulary."""
    rng, raw = random.Random(0), folder / "data" / "task1" / "raw"
    raw.mkdir(parents=True)
    for part, count in (("train", 90), ("val", 2), ("test_2016_flickr", 3)):
        english = [" ".join("".join(rng.choices(string.ascii_letters, k=14)) for _ in range(8)) for _ in range(count)]
        for language, lines in (("en", english), ("de", [ANSWER] * count)):
            (raw / f"{part}.{language}.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode()))


def recipe(**variables):
    command = ["make", "--dry-run", "--no-print-directory", "demo-translation", "PYTHON=python"]
    command += [f"{name}={value}" for name, value in variables.items()]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env={**os.environ, "MAKEFLAGS": ""})


def test_the_recipe_runs_from_the_clone_to_the_served_export(tmp_path, run):
    write_clone(tmp_path / "clone")
    work = tmp_path / "work"
    output = ""
    for line in recipe(MULTI30K=tmp_path / "clone", MT_WORK=work, SETTINGS=SMALL).stdout.splitlines():
        if line.startswith("python "):
            output += run(*shlex.split(line)[1:])
        else:
            subprocess.run(line, shell=True, check=True, cwd=ROOT)

    found = (work / "hypotheses.de").read_text(encoding="utf-8").splitlines()
    assert found == [ANSWER] * 3
    assert str(sacrebleu.corpus_bleu(found, [[ANSWER] * 3])) in output and "nrefs:1|case:mixed" in output
    assert [file.read_bytes()[:4] for file in (work / "attention").iterdir()] == [b"\x89PNG"] * 3
    assert output.splitlines()[-1] == ANSWER


def test_it_asks_for_the_clone(tmp_path):
    assert "make demo-translation MULTI30K=FOLDER" in recipe(MT_WORK=tmp_path).stderr
