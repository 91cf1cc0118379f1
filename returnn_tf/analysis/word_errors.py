"""The word error rate of a search's output."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from rapidfuzz.distance import Levenshtein

from returnn_tf.datasets.reading import existing_file, read_dict
from returnn_tf.errors import UserError


def count_word_errors(hypotheses_file: Path, references_file: Path, *, expect_full: bool) -> tuple[int, int]:
    """The number of errors, and that of the words in the references of the hypotheses."""
    hypotheses, references = _read_words(hypotheses_file), _read_words(references_file)
    if unknown := [tag for tag in hypotheses if tag not in references]:
        raise UserError(f"{references_file} has no reference for {len(unknown)} hypotheses, such as {unknown[0]!r}.")
    if expect_full and (missing := [tag for tag in references if tag not in hypotheses]):
        raise UserError(f"{hypotheses_file} has no hypothesis for {len(missing)} references, such as {missing[0]!r}.")
    if not (words := sum(len(references[tag]) for tag in hypotheses)):
        raise UserError(f"The references of the sequences in {hypotheses_file} have no words, so there is no rate.")
    return sum(Levenshtein.distance(found, references[tag]) for tag, found in hypotheses.items()), words


def _read_words(file: Path) -> dict[Any, list[str]]:
    """Of a beam, the best hypothesis counts."""
    words = {}
    for tag, result in read_dict(existing_file(file)).items():
        match result:
            case str(text) | [[int() | float(), str(text)], *_]:
                words[tag] = text.split()
            case _:
                raise UserError(f"{file}: {tag!r} has {result!r:.60}, but needs a text or a list of (score, text).")
    return words
