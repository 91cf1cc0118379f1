import gzip
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from returnn_tf.datasets.packing import bliss_utterances, folder_utterances, write_oggzip
from returnn_tf.errors import UserError
from tests.datasets.corpora import column, hdf, noise, saved, sound, tags

TONE = 0.5 * np.sin(np.arange(16000) / 5)
CORPUS = """<?xml version="1.0" encoding="UTF-8"?>
<corpus name="c"><subcorpus name="s">
  <recording name="r" audio="r.wav">
    <segment name="one" start="0.5" end="1.25"><orth> grüß
      dich </orth></segment>
    <segment start="1.5" end="inf"><orth>bye</orth></segment>
  </recording>
</subcorpus></corpus>"""


@pytest.fixture
def run(tmp_path):
    """Runs a tool from another folder, in a locale that knows only ASCII."""
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def run(tool, *arguments, status=0):
        command = [sys.executable, Path(__file__).parents[2] / "tools" / tool, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done.stdout + done.stderr

    return run


def packed(path):
    audio = {"features": "raw", "peak_normalization": False}
    return {"class": "OggZipDataset", "path": path, "audio": audio, "targets": None}


def test_hdf_dump(tmp_path, run):
    spec = hdf(tmp_path / "in.hdf", {"ä": [1], "bb": [2, 3], "c": [4], "d": [5]})
    saved(tmp_path / "dump.config", f"#!rnn.py\nbatching = 'reverse'\ntrain = {spec}")
    saved(tmp_path / "out.hdf", "")
    run("hdf_dump.py", "dump.config", "out.hdf", "--start_seq", "2", "--end_seq", "3")
    with h5py.File(tmp_path / "out.hdf") as file:
        assert (file["seqTags"].dtype.kind, file["seqTags"][...].tolist()) == ("S", [b"bb", "ä".encode()])
        assert (file["inputs"][...].tolist(), file["seqLengths"][...].tolist()) == ([2, 3, 1], [[2, 2], [1, 1]])
        assert file["targets/size"].attrs["tens"].tolist() == [100, 1]


def test_hdf_dump_of_a_dataset_that_has_only_targets(tmp_path, run):
    spec = {"class": "LmDataset", "corpus_file": saved(tmp_path / "c", "é"), "orth_vocab": {"labels": ["no", "é"]}}
    run("hdf_dump.py", ascii(spec), "out.hdf")
    assert column(str(tmp_path / "out.hdf"), "classes") == [[1]]
    assert "classes: [1] 'é'" in run("dump-dataset.py", "out.hdf")


def test_a_mistake_names_its_line(tmp_path, run):
    saved(tmp_path / "dump.config", "#!rnn.py\ntrain = {\n'class': 'HDFDataset',\n'files': ['none.hdf']}")
    assert run("hdf_dump.py", "dump.config", "out.hdf", status=1).startswith(
        "dump.config:4: dataset train, option files"
    )


def test_dump_dataset_statistics(tmp_path, run):
    spec = {"class": "DummyDataset", "input_dim": 3, "output_dim": 2, "num_seqs": 14, "input_shift": 1e4}
    run("dump-dataset.py", repr(spec), "--endseq", "-1", "--type", "null", "--stats", "--dump_stats", "stats")
    frames = np.concatenate(column(spec))
    np.testing.assert_allclose(np.loadtxt(tmp_path / "stats.mean.txt"), frames.mean(axis=0))
    np.testing.assert_allclose(np.loadtxt(tmp_path / "stats.std_dev.txt"), frames.std(axis=0))


def test_bliss_to_ogg_zip(tmp_path, run):
    saved(tmp_path / "r.wav", sound(TONE))
    saved(tmp_path / "part.xml.gz", gzip.compress(CORPUS.encode()))
    saved(tmp_path / "corpus.xml", '<corpus name="c"><include file="part.xml.gz"/></corpus>')
    run("bliss-to-ogg-zip.py", "corpus.xml", "--output", "out.ogg.zip")
    spec = packed(tmp_path / "out.ogg.zip")
    assert (tags(spec), column(spec, "raw")) == (["c/s/r/one", "c/s/r/2"], ["grüß dich", "bye"])
    for found, expected in zip(column(spec), (TONE[4000:10000], TONE[12000:]), strict=True):
        assert np.std(np.ravel(found) - expected) < 0.03


def test_bliss_subset_without_audio(tmp_path):
    corpus, subset = Path(saved(tmp_path / "c.xml", CORPUS)), Path(saved(tmp_path / "subset", "c/s/r/one"))
    write_oggzip(tmp_path / "a.zip", bliss_utterances(corpus, "none", subset))
    assert column(packed(tmp_path / "a.zip"), "raw", audio=None) == ["grüß dich"]


@pytest.mark.parametrize(
    ("old", "new", "encoding", "message"),
    [
        ("1.25", "9", "VORBIS", "lasts 2.0 s"),
        ("1.25", "0.25", "VORBIS", "ends at 0.25 s"),
        ("1.25", "1,25", "VORBIS", "must be numbers"),
        ("<segment start", '<segment name="one" start', "VORBIS", "Two sequences are named 'c/s/r/one'"),
        ("</orth>", "", "VORBIS", "line 5"),
        ("</subcorpus>", '<include file="c.xml"/></subcorpus>', "none", "include itself"),
        ("", "", "copy", "only a part"),
    ],
)
def test_bad_bliss_corpora_leave_no_file(tmp_path, old, new, encoding, message):
    saved(tmp_path / "r.wav", sound(TONE))
    with pytest.raises(UserError, match=message):
        write_oggzip(
            tmp_path / "out" / "a.zip",
            bliss_utterances(Path(saved(tmp_path / "c.xml", CORPUS.replace(old, new))), encoding),
        )
    assert list(tmp_path.glob("out/*")) == []


@pytest.fixture
def folder(tmp_path):
    saved(tmp_path / "audio" / "my take.wav", sound(noise(80)))
    saved(tmp_path / "audio" / "more" / "b.FLAC", sound(noise(40), kind="FLAC"))
    return tmp_path / "audio"


def test_packing_a_folder(tmp_path, run, folder):
    saved(tmp_path / "text", "\ufeffmy take.wav\tgrüß  dich\r\n\r\nmore/b bye")
    run("audio-folder-to-ogg-zip.py", "audio", "--transcripts", "text", "--output", "a.zip")
    spec = packed(tmp_path / "a.zip")
    assert (tags(spec), column(spec, "raw")) == (["my take", "more/b"], ["grüß dich", "bye"])
    assert np.ravel(column(spec)[0]).tolist() == noise(80).tolist()


def test_packing_with_a_text_beside_each_file(tmp_path, folder):
    saved(folder / "my take.txt", "hello\n")
    with pytest.raises(UserError, match=r"no file .*b\.txt"):
        folder_utterances(folder)
    saved(folder / "more" / "b.txt", "two\nlines")
    write_oggzip(tmp_path / "a.zip", folder_utterances(folder))
    assert column(packed(tmp_path / "a.zip"), "raw") == ["two lines", "hello"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("more/b x\nmore/b.FLAC y", "text:2: 'more/b.FLAC' is listed twice"),
        ("more/b x\nc,y", "text:2: .* no audio file 'c,y'"),
        ("stereo x", "stereo.wav has 2 channels"),
        ("more/b x\nfast y", "fast.wav has 16000 samples a second, but .*b.FLAC has 8000"),
    ],
)
def test_bad_folders(tmp_path, folder, text, message):
    saved(folder / "stereo.wav", sound(noise((9, 2))))
    saved(folder / "fast.wav", sound(noise(9), 16000))
    with pytest.raises(UserError, match=message):
        write_oggzip(tmp_path / "a.zip", folder_utterances(folder, Path(saved(tmp_path / "text", text))))
