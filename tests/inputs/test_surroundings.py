"""Full disks, odd names, missing homes and other things around a run."""

import ast
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock
from xml.etree import ElementTree

import pytest

from returnn_tf import inspection
from returnn_tf.config import load_config
from returnn_tf.config.locate import format_error
from returnn_tf.engine.curves import draw_curves
from returnn_tf.engine.machine import TrainedModel
from returnn_tf.engine.score_file import EpochData
from returnn_tf.errors import Place, UserError
from returnn_tf.files import atomic_path, write_text
from returnn_tf.log import log, start_logging
from returnn_tf.native import build
from returnn_tf.toolchain import cached_file
from tests.datasets.corpora import tags
from tests.engine.runs import ROOT, history, run, saved, write_config

ODD = "<größe> & 名 %s {x}"
TAGS = ["a'b\"\\\n", "größe\x1b[2J", "<b>%s"]
TAGGED = """
from returnn_tf.datasets import MapDatasetBase

class Tagged(MapDatasetBase):
    def __len__(self): return 3
    def __getitem__(self, i): return rows[i]
    def get_seq_tag(self, i): return config.typed_value("tags")[i]

search_data = forward_data = Tagged(extern_data)
network["first"] = {"class": "reduce", "mode": "argmax", "axis": "F", "from": "output"}
extern_data["classes"]["vocab"] = {"labels": ["a\\n", "\\n", "é\\r", "\\r"], "unknown_label": None}
search_output_layer, allow_random_model_init = "first", True
"""


def python(code, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    return subprocess.run([sys.executable, "-c", code, *arguments], env=environment, capture_output=True, text=True)


def test_paths_and_layers_may_have_any_letters(capsys):
    folder = Path(f"{ODD} [a]*?")
    network = f"network[{ODD!r}] = network['output']"
    files = {"model": f"{folder}/n é", "learning_rate_file": f"{folder}/sc ö", "log": f"{folder}/lö g"}
    run(network, num_epochs=1, **files)
    run(network, **files)
    assert saved(folder) == ["n é.001", "n é.002"]
    assert f"dev_score_{ODD}" in history(files["learning_rate_file"])[2].scores
    assert f"score_{ODD}" in ElementTree.parse(folder / "n é.curves.svg").getroot().itertext()
    assert Path(files["log"]).read_text(encoding="utf-8") == capsys.readouterr().out


def test_control_characters_in_names_are_shown_as_escapes(capsys):
    name, shown = "a\x1b[2J\n<b>", "a\\x1b[2J\\n<b>"
    assert (
        f"score_{shown}" in ElementTree.fromstring(draw_curves({1: EpochData(1, {f"dev_score_{name}": 1})})).itertext()
    )
    inspection.check([write_config(f"network[{name!r}] = network['output']")], {})
    start_logging(["log"])
    log.info("one\x1b[2J\ntwo\udcf6")
    assert f"\n{shown}  softmax" in capsys.readouterr().out
    assert Path("log").read_text() == "one\\x1b[2J\ntwo\\udcf6\n"


def test_tags_and_labels_stay_text(capsys):
    run(TAGGED, tags=TAGS, task="search")
    starts = sorted(line.partition(": ")[0] for line in capsys.readouterr().out.splitlines()[:-1])
    assert starts == ["<b>%s", "a'b\"\\\\n", "größe\\x1b[2J"]
    run(TAGGED, tags=TAGS, task="search", search_output_file="py", search_output_file_format="py")
    found = ast.literal_eval(Path("py").read_text(encoding="utf-8"))
    assert list(found) == TAGS
    run(TAGGED, tags=TAGS, task="search", search_output_file="txt")
    lines = Path("txt").read_text(encoding="utf-8").splitlines()
    assert [line.replace("\\n", "\n").replace("\\r", "\r") for line in lines] == list(found.values())
    run(TAGGED, tags=TAGS, task="forward", output_file="out.hdf")
    assert sorted(tags("out.hdf")) == sorted(TAGS)


@pytest.mark.parametrize("tag", ["a\0b", "gr\udcf6\udcdfe"], ids=ascii)
def test_a_tag_that_no_file_can_hold_is_named(tag):
    with pytest.raises(UserError, match=r"The tag '.*' is not UTF-8 text"):
        run(TAGGED, tags=["a", "b", tag], task="forward", output_file="out.hdf")
    assert os.listdir() == ["run.config"]


@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("search", "search_output_file"),
        ("forward", "output_file"),
        ("compute_priors", "output_file"),
        ("eval", "eval_output_file"),
    ],
)
@pytest.mark.parametrize(("file", "cause"), [("run.config/out", "Not a directory"), (".", "Is a directory")])
def test_an_output_that_cannot_be_written_shows_before_the_work(task, key, file, cause):
    with mock.patch.object(TrainedModel, "load") as load, pytest.raises(UserError, match=f"{key}: .*{cause}"):
        run(TAGGED, tags=TAGS, task=task, **{key: file})
    load.assert_not_called()


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        write_text("pipe", "größe")
        assert (pipe.read().decode(), Path("pipe").is_fifo()) == ("größe", True)


def test_writers_with_one_process_id_do_not_share_a_scratch_file():
    with atomic_path("file") as first:
        first.write_text("first")
        write_text("file", "second")
    assert (Path("file").read_text(), os.listdir()) == ("first", ["file"])


def test_checkpoints_and_scores_that_are_cut_short():
    run(num_epochs=1)
    for name in ("model/net.001.index", "model/net.001.data-00000-of-00001", "scores"):
        whole, listing = Path(name).read_bytes(), sorted(os.listdir("model"))
        Path(name).write_bytes(whole[: len(whole) // 2])
        message = r"scores:\d+: cannot read" if name == "scores" else r"model/net\.001 is damaged"
        for task in ["train"] if name == "scores" else ["train", "eval"]:
            with pytest.raises(UserError, match=message):
                run(task=task)
        assert (Path(name).read_bytes(), sorted(os.listdir("model"))) == (whole[: len(whole) // 2], listing)
        Path(name).write_bytes(whole)
    before = history()[1]
    Path("scores").write_text("")
    run()
    assert history()[1] == before


FULL_DISK = """
import resource, sys
import numpy as np
from returnn_tf.datasets import HdfWriter
from returnn_tf.errors import UserError
from returnn_tf.log import log, start_logging

resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
start_logging(["log"])
for _ in range(3):
    log.info(" " * 60_000)
for sequences, frames in [(10, 1000), (200, 1000), (3500, 0), (70_000, 0)]:
    try:
        with HdfWriter("out.hdf", dim=10) as writer:
            for number in range(sequences):
                writer.add(f"tag {number}", np.ones((frames, 10), np.float32))
    except UserError as error:
        print(error, file=sys.stderr)
never_closed = HdfWriter("out.hdf", dim=10).__enter__()
"""


def test_a_full_disk_gives_one_line_for_each_file_and_keeps_the_old_one():
    Path("out.hdf").write_text("old")
    result = python(FULL_DISK)
    lines = ["Warning: Cannot write the log log: File too large.", *["Cannot write out.hdf: File too large."] * 4]
    assert (result.returncode, result.stderr.splitlines(), len(result.stdout.splitlines())) == (0, lines, 3)
    assert (sorted(os.listdir()), Path("out.hdf").read_text()) == (["log", "out.hdf"], "old")


def test_a_mistake_is_reported_when_its_config_is_gone():
    config = load_config([write_config()])
    os.remove("run.config")
    error = UserError("Wrong.", place=Place.setting("model"))
    assert format_error(error, config.files) == "run.config: setting model\nWrong."


@pytest.mark.parametrize("home", ["~", "x" * 300])
def test_without_a_usable_home_the_cache_is_in_the_temporary_folder(home, monkeypatch, tmp_path):
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setattr("os.path.expanduser", lambda path: path.replace("~", home))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert cached_file(Path("file"), Path.touch) == tmp_path / f"returnn_tf-{os.getuid()}" / "file"
    assert len(os.listdir()) == 1


@pytest.mark.slow
def test_a_run_in_the_c_locale_without_a_home_or_a_compiler():
    Path("größe").mkdir()
    config = Path(write_config(f"network[{ODD!r}] = network['output']\nmodel = 'größe/net'")).rename("größe/ä.config")
    bare = {"LC_ALL": "C", "HOME": "run/none", "XDG_CACHE_HOME": "", "TMPDIR": str(Path.cwd()), "CXX": "no-compiler"}
    Path("run").write_text("a file is in the way")
    result = python("import sys, returnn_tf.cli; sys.exit(returnn_tf.cli.main())", config, **bare)
    assert (result.returncode, result.stderr, saved("größe")) == (0, "", ["net.001", "net.002"])
    assert f"score_{ODD}" in result.stdout
    assert result.stdout.count("Cannot run the C++ compiler") == (not (build.SOURCES / build.ALL_OPS).exists())
