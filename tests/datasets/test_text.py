import gzip
import io
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_tf.datasets import open_vocabulary, reading
from returnn_tf.errors import UserError
from tests.datasets.corpora import column, dataset, quick, refusal, saved, tags

WORDS = {"</s>": 0, "UNK": 1, "a": 2, "café": 3}
WAYS_OF_SAVING = {
    "plain": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
    "blank lines at the end": lambda text: f"{text}\n\n".encode(),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture(params=WAYS_OF_SAVING)
def save(request, tmp_path):
    suffix = ".gz" if request.param == "gzip" else ""
    return lambda name, text: saved(tmp_path / f"{name}{suffix}", WAYS_OF_SAVING[request.param](text))


def translation(folder, **options):
    saved(folder / "source.vocab.pkl", WORDS)
    saved(folder / "target.vocab.pkl", {"x": np.int64(0), "y": np.int64(1)})
    return {"class": "TranslationDataset", "path": folder, "file_postfix": "dev", **options}


def test_translation(tmp_path, save):
    save("source.dev", "a café\n\nzebra\n")
    save("target.dev", "y\ny y\nx\n")
    spec = translation(tmp_path, source_postfix=" </s>", unknown_label={"data": "UNK"})
    assert [stream.dim for stream in dataset(spec).streams.values()] == [4, 2]
    assert (column(spec), column(spec, "classes")) == ([[2, 3, 0], [0], [1, 0]], [[1], [1, 1], [0]])
    assert tags(spec, seq_ordering="sorted") == ["line-1", "line-2", "line-0"]
    assert tags(spec, seq_list_file=save("lines", "2\n0\n2\n")) == ["line-2", "line-0", "line-2"]
    assert tags(spec, seq_list_filter_file=save("tags", "line-2\n\nline-0\n")) == ["line-0", "line-2"]


def test_translation_without_a_target_text(tmp_path):
    saved(tmp_path / "source.dev", "a")
    spec = translation(tmp_path)
    assert list(dataset(spec, source_only=True).streams) == ["data"]
    assert dataset(spec, search_without_reference=True).streams["classes"].vocab.labels == ["x", "y"]
    assert column(spec, "classes", search_without_reference=True) == [[]]
    with pytest.raises(UserError, match=r"no file target\.dev or target\.dev\.gz"):
        dataset(spec)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"a\n", "source.dev has 1 lines, but"),
        (b"a\na\na\n", "target.dev has 2 lines"),
        (b"a\nzebra\n", "source.dev:2: "),
        (b"a\ncaf\xe9\n", "source.dev:2: this is not UTF-8"),
        ("a\na\n".encode("utf-16"), "source.dev:1: this is not UTF-8"),
        (gzip.compress(b"a\na\n", mtime=0), "name it *.gz"),
    ],
)
def test_bad_translation_files(tmp_path, source, message):
    saved(tmp_path / "source.dev", source)
    saved(tmp_path / "target.dev", "x\ny\n")
    assert message in refusal(translation(tmp_path))


def test_lm_words(save):
    spec = {
        "class": "LmDataset",
        "corpus_file": lambda: [save("one", "a (café)\n\n"), save("two", "A zebra\n")],
        "orth_symbols_map_file": save("map", "a 2\ncafé 3\n\n</s> 0\nUNK 1\n"),
        "orth_replace_map_file": save("replace", '{"A": "a a"}\n'),
        "word_based": True,
        "seq_end_symbol": "</s>",
        "unknown_symbol": "UNK",
        "add_delayed_seq_data": True,
        "delayed_seq_data_start_symbol": "</s>",
    }
    assert "two" in (message := refusal(spec)) and "'zebra'" in message and "auto_replace_unknown_symbol" in message
    spec["auto_replace_unknown_symbol"] = True
    assert (column(spec), column(spec, "delayed")) == ([[2, 3, 0], [2, 2, 1, 0]], [[0, 2, 3], [0, 2, 2, 1]])
    assert tags(spec, seq_ordering="sorted") == ["line-1", "line-0"]
    assert tags(spec, seq_list_file=save("tags", "p\nq\n")) == ["p", "q"]


@pytest.mark.parametrize(
    ("options", "symbols"),
    [
        ({}, ["a", " ", "[N]", "b", "[END]"]),
        ({"word_end_symbol": "_"}, ["a", "_", "[N]", "b", "_", "[END]"]),
        ({"word_based": True, "seq_end_symbol": None}, ["a", "[N]b"]),
        ({"parse_orth_opts": {"square_brackets_for_specials": False}}, [*"a [n]b", "[END]"]),
        ({"orth_post_process": lambda text: text[0]}, ["a", "[END]"]),
    ],
)
def test_lm_symbols(tmp_path, options, symbols):
    labels = ["[END]", "[N]", "[N]b", *"ab _[]n"]
    files = {
        "corpus_file": saved(tmp_path / "c", " a \t{[n]}b\n"),
        "orth_symbols_file": saved(tmp_path / "s", "\n".join(labels)),
    }
    assert [labels[index] for index in column({"class": "LmDataset", **files, **options})[0]] == symbols


@pytest.mark.parametrize(
    "text", ["</s>\nUNK\na\ncafé\n", f"{WORDS}\n", '{\n"</s>": 0, "UNK": 1,\n"a": 2, "caf\\u00e9": 3\n}\n']
)
def test_vocabulary_files(save, text):
    vocab = open_vocabulary({"vocab_file": save("vocab", text), "seq_postfix": [0]})
    assert (len(vocab), vocab.encode("café  b a"), vocab.decode([3, 2])) == (4, [3, 1, 2, 0], "café a")


def test_labels_that_share_an_index(tmp_path):
    vocab = open_vocabulary({"vocab_file": saved(tmp_path / "v.pkl", {"<s>": 0, "</s>": 0, "hi": 1})})
    assert (vocab.labels, vocab.encode("</s> hi")) == (["<s>", "hi"], [0, 1])


class Intruder:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v", "a\nb\na\n", "v:3: the label 'a' is listed twice"),
        ("v", "a\n\nb\n", "v:2: a blank line"),
        ("v", "a 0\nb 1\n", "v:1: a line must be one label"),
        ("v", "", "is empty"),
        ("v", '// words\n{"a": 0}', "v:1: this is neither JSON"),
        ("v", "{'a': 0, 'b': 2}", "no label with the index 1"),
        ("v", "{'a': 0,\n'b' 1}", "v:2: this is neither JSON nor a Python literal"),
        ("v", "{'a': len('x')}", "no code"),
        ("v", "{'a': '0'}", "maps 'a' to '0'"),
        pytest.param("v", '{"a": ' + "[" * 10**5, "nested", id="nested"),
        ("v.gz", "a\n", "Cannot read"),
        ("v.pkl", pickle.dumps(Intruder()), "getcwd"),
        ("v.pkl", pickle.dumps(WORDS)[:-5], "is not a pickle"),
        ("v.pkl", ["a"], "must hold a dict"),
    ],
)
def test_bad_vocabulary_files(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        open_vocabulary({"vocab_file": saved(tmp_path / name, content)})


def test_limits_on_size(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_PARSED_BYTES", 100)
    with pytest.raises(UserError, match="limit of 100 bytes"):
        open_vocabulary({"vocab_file": saved(tmp_path / "v.gz", gzip.compress(b"a" * 1000))})
    with pytest.raises(UserError, match=r"text:2: .* limit of 5 characters"):
        list(reading.decode_lines(io.BytesIO(b"one\ntwo three"), "text", limit=5))


@pytest.mark.parametrize(
    ("text", "labels"), [('{\n"\n:\n}', [*'{":}']), ("# made by hand\n{'a': 0}", ["a"]), ("{  # words\n'a': 0}", ["a"])]
)
def test_dicts_are_told_from_lists_of_labels(tmp_path, text, labels):
    assert open_vocabulary({"vocab_file": saved(tmp_path / "v", text)}).labels == labels


def test_empty_files_are_refused(tmp_path):
    empty = saved(tmp_path / "empty", "")
    assert "no sequences" in refusal({"class": "LmDataset", "corpus_file": empty, "orth_vocab": {"labels": ["a"]}})
    with pytest.raises(UserError, match="no BPE codes"):
        open_vocabulary({"bpe_file": empty, "labels": ["a"]}).encode("a")


@pytest.mark.parametrize("item", ["{'n': %d},", "{'n':\n%d\n},"])
def test_a_long_literal_is_parsed_in_parts(item):
    text = "\n".join(["[", *(item % n for n in range(2500)), "]"])
    assert reading.parse_literal(text, "list") == [{"n": n} for n in range(2500)]


@quick
@given(st.text(st.characters(codec="utf-8")))
def test_characters_and_bytes_round_trip(text):
    characters = open_vocabulary({"class": "CharacterTargets", "labels": sorted({*text, "@"})})
    utf8 = open_vocabulary({"class": "Utf8ByteTargets"})
    assert characters.decode(characters.encode(text)) == utf8.decode(utf8.encode(text)) == text


PIECES = ["UNK", "lo@@", "low", "w@@", "er", "$city", "{", "lower}", "e@@", "r"]


@pytest.mark.parametrize(
    "codes", ["#version: 0.2\nl o\nlo w</w>\ne r</w>\nlo w\n", "l o\nlo w\nlow </w>\ne r\ner </w>\n"]
)
@pytest.mark.parametrize(
    ("text", "pieces"),
    [("low", "low"), ("lower", "lo@@ w@@ er"), ("x", "UNK"), ("$city { lower} eer", "$city { lower} e@@ er")],
)
def test_bpe(tmp_path, codes, text, pieces):
    vocab = open_vocabulary({"bpe_file": saved(tmp_path / "codes", codes), "labels": PIECES})
    assert vocab.decode(vocab.encode(text)) == pieces


def test_sentence_pieces(tmp_path):
    import sentencepiece

    with (tmp_path / "model").open("wb") as file:
        sentences = iter(["the cat sat", "a cat ran"])
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences, model_writer=file, vocab_size=13, minloglevel=2
        )
    vocab = open_vocabulary({"class": "SentencePieces", "model_file": tmp_path / "model", "add_eos": True})
    assert len(vocab) == 13
    assert vocab.decode(vocab.encode("a cat")).replace(" ", "") == "▁a▁cat</s>"
