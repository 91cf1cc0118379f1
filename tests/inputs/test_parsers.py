"""What is written by the rules is read back, and all other text gets a message."""

import contextlib
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from returnn_tf.config import load_config
from returnn_tf.datasets import open_vocabulary
from returnn_tf.datasets.ordering import Ordering
from returnn_tf.errors import UserError
from returnn_tf.network.initializers import _MAKERS, initializer
from returnn_tf.tensor import BATCH, Data, Dim, find_axes
from tests.datasets.corpora import dataset, quick, saved, zipped

many = settings(max_examples=200)
letters = st.characters(codec="utf-8", exclude_characters="\0")
words = st.text(st.characters(codec="utf-8", categories=["L", "N", "P", "S"]), min_size=1, max_size=6)


def made_of(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=5).map("".join)


AXES = [BATCH, Dim.unique("time"), Dim.unique("Größe"), Dim.unique("heads", 4), Dim.unique("f", 4), Dim.unique("g", 7)]
templates = st.lists(st.sampled_from(AXES), unique=True).map(Data.of)
AXIS_WORDS = ["b", "T", "F", "*", "s", "static", "dyn", "except_time", "dim", "stag", "stag-single", "größe", "he"]


@many
@given(templates, made_of(*AXIS_WORDS, *"::|?-014²", " ", "9" * 5000))
def test_any_axis_string_names_axes_of_the_data_once(data, text):
    with contextlib.suppress(UserError):
        found = find_axes(data, text)
        assert set(found) <= set(data.dims) and len(set(found)) == len(found)


@quick
@given(templates)
def test_axis_strings_select_as_they_say(data):
    own = [dim for dim in data.dims if dim != BATCH]
    groups = {"static": [dim for dim in own if dim.size], "DYN": [dim for dim in own if not dim.size]}
    for name, group in groups.items():
        for position in range(-len(group), len(group)):
            assert find_axes(data, f"{name}:{position}") == (group[position],)
        with pytest.raises(UserError, match="no axis"):
            find_axes(data, f"{name}:{len(group)}")
    assert find_axes(data, "static|dyn|*")[: len(own)] == (*groups["static"], *groups["DYN"])
    assert find_axes(data, "dim:4?") == tuple(dim for dim in own if dim.size == 4)


KEYWORDS = ["", "", "scale=", "mode=", "stddev=", "maxval=", "gain=", "seed=", "value=", "name=", "factor="]
VALUES = [
    "0",
    "-1",
    "0.5",
    "nan",
    "1e200",
    "10**400",
    "1j",
    "None",
    "'fan_out'",
    "[1]",
    "[1, 2]",
    "abs",
    "ones",
    "ones()",
]
arguments = st.lists(st.tuples(st.sampled_from(KEYWORDS), st.sampled_from(VALUES)).map("".join), max_size=2)


@many
@given(st.builds("{}({})".format, st.sampled_from(["", *_MAKERS]), arguments.map(", ".join)))
@example("random_normal(seed=-1)")
@example("random_normal(stddev=nan)")
@example("truncated_normal([1, 2])")
@example("orthogonal(gain=1j)")
@example("random_uniform(-1e308, 1e308)")
@example("(ones)")
@example("(abs)")
def test_an_initializer_that_is_accepted_can_be_drawn(text):
    with contextlib.suppress(UserError):
        values = initializer(text)((2, 3), np.random.default_rng(0))
        assert values.shape == (2, 3)
        assert text.startswith(("(", "constant")) or (np.isrealobj(values) and np.isfinite(values).all())


@many
@given(made_of("laplace", "random", "sort_bin_shuffle", "default_every_n", *":::.017", "9" * 5000), st.integers(0, 9))
@example("laplace:" + "9" * 12, 3)
@example("random:" + "9" * 5000, 3)
def test_any_ordering_holds_each_sequence_once(text, count):
    with contextlib.suppress(UserError):
        order = Ordering.parse(text).permutation(count, lambda: np.arange(count), np.random.RandomState(0))
        assert sorted(order) == list(range(count))


keys = st.text("abé_.-1", min_size=1, max_size=5)
items = st.lists(words.filter(lambda word: not {"#", ","} & set(word) and word[0] != "="), min_size=1, max_size=3)


@quick
@given(st.dictionaries(keys, items), st.sampled_from([" ", "\t", "  "]), st.sampled_from(["\n", " # note\r\n", "\n\n"]))
def test_a_line_config_is_read_back(settings, gap, end):
    text = "".join(f"{key}{gap}{f',{gap}'.join(values)}{end}" for key, values in settings.items())
    config = load_config([saved(Path("c"), text)])
    assert {key: config.list(key) for key in config.typed_dict} == settings


@quick
@given(st.dictionaries(st.text(letters), st.text(letters) | st.sampled_from(["//", "/* a */", '"#\\'])))
def test_comments_in_json_leave_its_strings_alone(settings):
    text = json.dumps(settings, ensure_ascii=False, indent=0).replace("\n", ' /* " */ // "\n')
    assert load_config([saved(Path("c"), text)]).typed_dict == settings


FORMS = {"v.json": json.dumps, "v.py": repr, "v.pkl": pickle.dumps}


@quick
@given(st.lists(st.text(letters), min_size=1, unique=True), st.sampled_from(list(FORMS)))
def test_a_dict_of_labels_is_read_back(labels, file):
    table = {label: index for index, label in reversed(list(enumerate(labels)))}
    assert open_vocabulary({"vocab_file": saved(Path(file), FORMS[file](table))}).labels == labels


@quick
@given(st.lists(words, min_size=1, unique=True))
def test_a_list_of_labels_is_read_back(labels):
    vocab = open_vocabulary({"vocab_file": saved(Path("v"), "\n".join(labels))})
    assert (vocab.labels, vocab.encode(" ".join(labels))) == (labels, list(range(len(labels))))


symbols = st.text("ab", min_size=1, max_size=2)
merges = st.lists(st.tuples(symbols, st.builds(str.__add__, symbols, st.sampled_from(["", "</w>"])) | st.just("</w>")))


@many
@given(merges, st.sampled_from(["0.1", "0.2"]), st.lists(symbols), st.text("ab ", max_size=12))
def test_the_pieces_of_bpe_spell_the_text(merges, version, known, text):
    codes = f"#version: {version}\na b\n" + "".join(f"{left} {right}\n" for left, right in merges)
    vocab = open_vocabulary({"bpe_file": saved(Path("codes"), codes), "labels": ["UNK", *known]})
    assert " ".join(vocab.split(text)).replace("@@ ", "").split(" ") == (text.split() or [""])


@quick
@given(
    st.dictionaries(st.text(letters, min_size=1), st.text(letters), min_size=1),
    st.sampled_from([repr, json.dumps, lambda entries: "[\n" + "".join(f"{x!r},\n" for x in entries) + "]\n"]),
)
def test_the_list_of_an_oggzip_is_read_back(texts, written):
    entries = [{"seq_name": tag, "text": text, "duration": 1} for tag, text in texts.items()]
    path = zipped(Path("a.zip"), {"a.txt": written(entries)})
    data = dataset({"class": "OggZipDataset", "path": path, "audio": None, "targets": None})
    assert {sequence.tag: sequence.data["raw"].item() for sequence in data.epoch(1)} == texts
