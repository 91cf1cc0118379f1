"""Whatever has happened to a file, reading it gives a result or one message."""

import contextlib
import io
import zipfile
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.datasets import sounds
from returnn_tf.errors import UserError
from returnn_tf.log import log
from tests.inputs.readers import READERS, read, sample_of

each_text = pytest.mark.parametrize(
    "file", [file for file, reader in READERS.items() if isinstance(reader.sample, str)]
)

SCRAPS = [b"", b"\0", b"\xff", b"\r", b"\n", b" ", b"'", b"{", b"-", b"\\ud800", b"1e999", b"9" * 5000, b"include "]
WAYS_OF_SAVING = {
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last newline": lambda text: text.rstrip("\n"),
    "spaces at the ends of lines": lambda text: text.replace("\n", "  \n"),
    "a last line of spaces": lambda text: text + "   \n",
}


def changed(file, old, new):
    sample = sample_of(file, Path())
    assert old in sample
    return sample.replace(old, new, 1)


def refuse(warning):
    raise UserError(warning)


@each_text
@pytest.mark.parametrize("way", WAYS_OF_SAVING)
def test_the_way_of_saving_changes_nothing(file, way):
    text = READERS[file].sample
    assert read(file, WAYS_OF_SAVING[way](text), Path()) == read(file, text, Path())


@pytest.mark.parametrize("file", [file for file, reader in READERS.items() if reader.is_checked])
def test_a_file_that_is_cut_short_is_named(file):
    whole = sample_of(file, Path())
    for size in {0, 1, len(whole) // 3, len(whole) // 2, len(whole) * 9 // 10, len(whole) - 2}:
        sounds._warn_once.cache_clear()
        with mock.patch.object(log, "warning", refuse), pytest.raises(UserError, match=f"{file}|a.zip/a"):
            read(file, whole[:size], Path())


# HDF5 itself can loop for ever on a damaged heap of strings.
@pytest.mark.parametrize("file", sorted(READERS.keys() - {"data.hdf"}))
@settings(max_examples=25)
@given(st.data())
def test_any_damage_gives_a_result_or_a_message(file, data):
    content = bytearray(sample_of(file, Path()))
    for _ in range(data.draw(st.integers(1, 2))):
        at, width = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 4))
        content[at : at + width] = data.draw(st.sampled_from(SCRAPS) | st.binary(min_size=width, max_size=width))
    with contextlib.suppress(UserError):
        assert read(file, bytes(content), Path()) is not None


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("json.config", b"0.5", b"9" * 5000, "beyond Python's limits"),
        ("lines.config", b"adam true", b"include " + b"x" * 5000, "File name too long"),
        ("lines.config", b"adam true", b"include a\0b", "Cannot read the config"),
        ("vocab.json", b'"a"', b'"\\ud800"', "which is not UTF-8 text"),
        ("vocab.py", b"'a'", b"b'\\xe9'", "which is not UTF-8 text"),
        ("symbols.txt", b"1", b"9" * 5000, "symbols.txt:2: a line is a symbol and its index"),
        ("means.txt", b"2e-3", b"nan", "means.txt:2"),
        ("means.txt", b"2e-3", b"1e39", "means.txt:2"),
        ("scores.txt", b"2:", b"9" * 400 + b":", "scores.txt:7: .* an entry must look like"),
        ("scores.txt", b"nan", b"9" * 400, "too large"),
        ("listing.txt", b"/1", b"\\ud800", "entry 1 needs text as its 'seq_name'"),
        ("sounds.zip", b"PK\1\2\x14\3\x14", b"PK\1\2\x14\3\xff", "Cannot read sounds.zip: zip file version"),
        ("data.hdf", b"SNOD", b"DONS", "Cannot read data.hdf as an HDF dataset"),
        ("sound.flac", (9000).to_bytes(4, "big"), bytes(4), "does not state its length"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_that_fuzzing_found(file, old, new, message):
    with pytest.raises(UserError, match=message):
        read(file, changed(file, old, new), Path())


def test_a_state_whose_entry_claims_to_be_a_patch():
    content = bytearray(sample_of("net.state.npz", Path()))
    content[content.index(b"PK\1\2") + 8] |= 0x20
    with pytest.raises(UserError, match="is damaged"):
        read("net.state.npz", bytes(content), Path())


@pytest.mark.parametrize(("at", "new"), [(32, b"\xff"), (16, bytes(12))], ids=["hides the others", "is empty"])
def test_a_state_whose_first_directory_entry_is_damaged(at, new):
    """zipfile notices neither."""
    content = bytearray(sample_of("net.state.npz", Path()))
    at += content.index(b"PK\1\2")
    content[at : at + len(new)] = new
    assert zipfile.ZipFile(io.BytesIO(content)).testzip() is None
    with pytest.raises(UserError, match="is damaged"):
        read("net.state.npz", bytes(content), Path())


@pytest.mark.parametrize("number", [b"1e308", b"-1e308", b"5e-324"])
def test_extreme_scores_can_be_drawn(number):
    assert "</svg>" in read("scores.txt", changed("scores.txt", b"np.float32(2.5)", number), Path())[1]


def test_a_stray_cr_does_not_shift_a_parallel_corpus():
    assert read("source.txt", "a\rcafé\ncafé a a\n", Path()) == read("source.txt", READERS["source.txt"].sample, Path())


def test_a_wav_file_from_a_pipe_is_not_taken_for_cut_short():
    piped = changed("sound.wav", b"data" + (600).to_bytes(4, "little"), b"data\xff\xff\xff\xff")
    with mock.patch.object(log, "warning") as warning:
        assert read("sound.wav", piped, Path()) == read("sound.wav", READERS["sound.wav"].sample, Path())
    warning.assert_not_called()
