"""The word error rate of a search's output."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from returnn_tf.datasets.reading import existing_file, read_dict
from returnn_tf.errors import UserError


def edit_distance(hypothesis: Sequence[str], reference: Sequence[str]) -> int:
    words, row = np.array(reference, object), np.arange(len(reference) + 1)
    places = row.copy()
    for count, word in enumerate(hypothesis, 1):
        row = np.concatenate([[count], np.minimum(row[1:] + 1, row[:-1] + (words != word))])
        row = np.minimum.accumulate(row - places) + places  # words of the reference that are left out
    return int(row[-1])


def count_word_errors(hypotheses_file: Path, references_file: Path, *, expect_full: bool) -> tuple[int, int]:
    """The number of errors, and that of the words in the references of the hypotheses."""
    hypotheses, references = _read_words(hypotheses_file), _read_words(references_file)
    if unknown := [tag for tag in hypotheses if tag not in references]:
        raise UserError(f"{references_file} has no reference for {len(unknown)} hypotheses, such as {unknown[0]!r}.")
    if expect_full and (missing := [tag for tag in references if tag not in hypotheses]):
        raise UserError(f"{hypotheses_file} has no hypothesis for {len(missing)} references, such as {missing[0]!r}.")
    if not (words := sum(len(references[tag]) for tag in hypotheses)):
        raise UserError(f"The references of the sequences in {hypotheses_file} have no words, so there is no rate.")
    return sum(edit_distance(found, references[tag]) for tag, found in hypotheses.items()), words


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
