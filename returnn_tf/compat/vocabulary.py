"""Vocabularies and lexicons, as config code opens them."""

from __future__ import annotations

import gzip
from collections.abc import Iterable
from typing import Any
from xml.etree import ElementTree

from returnn_tf.errors import UserError


class Vocabulary:
    def __init__(self, vocab_file: Any = None, **options: Any) -> None:
        from returnn_tf.datasets import open_vocabulary

        self._vocabulary = open_vocabulary(options | ({"vocab_file": vocab_file} if vocab_file else {}))
        self.labels, self.num_labels = self._vocabulary.labels, len(self._vocabulary)

    @classmethod
    def create_vocab(cls, **options: Any) -> Vocabulary:
        return cls(**options)

    @property
    def vocab(self) -> dict[str, int]:
        return self._vocabulary.indices

    def get_seq(self, sentence: str) -> list[int]:
        return self._vocabulary.encode(sentence)

    def get_seq_labels(self, seq: Iterable[int]) -> str:
        return self._vocabulary.decode(seq)


class Lexicon:
    """A Bliss lexicon. `lemmas` has each spelling's pronunciations, and `phonemes` each symbol's index."""

    def __init__(self, filename: str) -> None:
        root = _parse(filename)
        variations = {
            item.findtext("symbol", "").strip(): item.findtext("variation", "context").strip()
            for item in root.iter("phoneme")
        }
        self.phoneme_list = list(variations)
        self.phonemes = {
            symbol: {"index": index, "symbol": symbol, "variation": variation}
            for index, (symbol, variation) in enumerate(variations.items())
        }
        self.lemmas: dict[str, dict[str, Any]] = {}
        for lemma in root.iter("lemma"):
            phons = [{"phon": _text(phon), "score": _score(phon, filename)} for phon in lemma.findall("phon")]
            for orth in map(_text, lemma.findall("orth")):
                self.lemmas.setdefault(orth, {"orth": orth, "phons": []})["phons"] += phons


def _parse(filename: str) -> ElementTree.Element:
    try:
        with (gzip.open if str(filename).endswith(".gz") else open)(filename, "rb") as file:
            root = ElementTree.parse(file).getroot()
    except Exception as error:  # of the file system, gzip, zlib, a codec or the parser
        raise UserError(f"Cannot read the lexicon {filename}: {getattr(error, 'strerror', None) or error}.") from None
    if root.tag != "lexicon":
        raise UserError(f"{filename} is no Bliss lexicon: it holds <{root.tag}>, and not <lexicon>.")
    return root


def _text(element: ElementTree.Element) -> str:
    return (element.text or "").strip()


def _score(phon: ElementTree.Element, filename: str) -> float:
    try:
        return float(phon.get("score", 0))
    except ValueError:
        raise UserError(f"{filename}: the score {phon.get('score')!r} of {_text(phon)!r} is no number.") from None
