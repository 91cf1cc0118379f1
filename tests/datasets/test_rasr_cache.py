"""Cutting audio to the frames of RASR's feature caches."""

import gzip
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.datasets.packing import FrameGrid, Utterance, bliss_utterances, write_oggzip
from returnn_tf.datasets.rasr_cache import FeatureCache
from returnn_tf.errors import UserError
from tests.datasets.corpora import saved, sound

TIMES = [(1 + k / 100, 1.025 + k / 100) for k in range(98)]
CORPUS = '<corpus name="c"><recording name="r" audio="r.wav"><segment name="1" start="1" end="2"/></recording></corpus>'


def cache(entries, *, table=True, packed=False):
    content, index = b"SP_ARC1\0" + bytes([table]), b""
    for name, times in entries.items():
        entry = struct.pack("<I10sI", 10, b"vector-f32", len(times))
        entry += b"".join(struct.pack("<I2f2d", 2, 0.5, 0.5, *time) for time in times)
        stored, label = gzip.compress(entry) if packed else entry, struct.pack("<I", len(name)) + name.encode()
        content += struct.pack("<I", 0xAA55AA55) + label
        index += label + struct.pack("<QII", len(content), len(entry), packed * len(stored))
        content += struct.pack("<III", len(entry), packed * len(stored), 0) + stored + struct.pack("<I", 0x55AA55AA)
    return content + table * (struct.pack("<I", len(entries)) + index + struct.pack("<QQ", 0, len(content)))


@pytest.mark.parametrize("form", [{}, {"table": False}, {"packed": True}])
def test_the_times_are_read_from_caches_and_bundles(tmp_path, form):
    saved(tmp_path / "a", cache({"empty": [], "c/r/1": TIMES}, **form))
    saved(tmp_path / "all.bundle", f"{tmp_path / 'a'}\r\n\r\n")
    for name in ("a", "all.bundle"):
        np.testing.assert_array_equal(FeatureCache(tmp_path / name).frame_times("c/r/1"), TIMES)


@settings(max_examples=60)
@given(st.data())
def test_a_damaged_cache_never_crashes(tmp_path, data):
    content = bytearray(cache({"s": TIMES[:2]}))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    saved(tmp_path / "a", bytes(content[: data.draw(st.sampled_from([None, 8, 30, -1]))]))
    try:
        assert FeatureCache(tmp_path / "a").frame_times("s").shape[1] == 2
    except UserError as error:
        assert str(tmp_path / "a") in error.message


def grid_of(folder, times=TIMES, frame_rate=100, sample_rate=None):
    return FrameGrid(FeatureCache(Path(saved(folder / "a", cache({"c/r/1": times})))), frame_rate, sample_rate)


def test_each_frame_gets_the_samples_around_its_middle(tmp_path):
    saved(tmp_path / "r.wav", sound(np.zeros(16000)))
    grid = grid_of(tmp_path)
    assert grid.span("c/r/1", 8000, 16000, "") == (8060, 98 * 80)
    (utterance,) = bliss_utterances(Path(saved(tmp_path / "c.xml", CORPUS)), grid=grid)
    assert utterance.duration == 0.98


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sample_rate": 16000}, "has 8000 Hz"),
        ({"frame_rate": 50}, "0.01 s apart"),
        ({"frame_rate": 0}, "no multiple"),
        ({"times": []}, "no frames"),
        ({"times": [(1.99, 2.1)]}, "beyond the recording"),
    ],
)
def test_frames_that_do_not_fit_are_refused(tmp_path, options, words):
    with pytest.raises(UserError, match=words):
        grid_of(tmp_path, **options).span("c/r/1", 8000, 16000, "")


def test_the_folders_of_two_archives_can_be_merged(tmp_path):
    names = set()
    for tag in "ab":
        write_oggzip(tmp_path / "part.zip", [Utterance(tag, "", 1.0, suffix=".ogg", content=b"x")])
        names |= {name for name in zipfile.ZipFile(tmp_path / "part.zip").namelist() if name.endswith(".ogg")}
    assert len(names) == 2
