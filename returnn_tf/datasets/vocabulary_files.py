"""Reads the files that give labels their indices."""

from __future__ import annotations

import itertools
import numbers
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from returnn_tf.datasets.reading import is_pickle, is_unicode, parse_literal, read_dict, read_text
from returnn_tf.errors import UserError


def read_indices(path: Path, *, has_index_column: bool = False) -> dict[str, int]:
    """The index of each label, from a dict or from lines."""
    if is_pickle(path):
        return _checked(read_dict(path), path)
    text = read_text(path)
    if path.suffix == ".json" or _looks_like_a_dict(text):
        return _checked(parse_literal(text, path), path)
    return _from_columns(text, path) if has_index_column else _from_positions(text, path)


def _from_columns(text: str, path: Path) -> dict[str, int]:
    indices: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        if not (match := re.fullmatch(r"\s*(\S.*?| )\s+(\d{1,18})\s*", line)):
            raise UserError(f"{path}:{number}: a line is a symbol and its index, not {line!r:.60}.")
        if indices.setdefault(match[1], int(match[2])) != int(match[2]):
            raise UserError(f"{path}:{number}: the symbol {match[1]!r} is listed twice.")
    return indices


def _from_positions(text: str, path: Path) -> dict[str, int]:
    indices: dict[str, int] = {}
    # One space alone is a label of character vocabularies.
    labels = [line if len(line) == 1 else line.strip(" \t") for line in text.split("\n")] if text.strip() else []
    while labels and not labels[-1]:
        labels.pop()
    for number, label in enumerate(labels, 1):
        if not label:
            raise UserError(f"{path}:{number}: a blank line would shift the index of all later labels. Remove it.")
        if re.fullmatch(r"\S+[ \t]+-?[\d.]+", label):
            raise UserError(f"{path}:{number}: a line must be one label, without a number after it, not {label!r:.60}.")
        if indices.setdefault(label, number - 1) != number - 1:
            raise UserError(f"{path}:{number}: the label {label!r} is listed twice.")
    return indices


def _looks_like_a_dict(text: str) -> bool:
    """Braces and quotes can be labels too, so this looks for a key with its colon."""
    return re.search(r"""^[ \t]*\{\s*(#.*\n\s*)*[ub]?['"].*['"][ \t]*:""", text, re.MULTILINE) is not None


def _checked(table: Any, source: object) -> dict[str, int]:
    if not isinstance(table, dict):
        raise UserError(f"{source} must hold a dict from label to index.")
    table = {key.decode(errors="surrogateescape") if isinstance(key, bytes) else key: x for key, x in table.items()}
    for label, index in table.items():
        if not isinstance(label, str) or not isinstance(index, numbers.Integral) or int(index) < 0:
            raise UserError(f"{source} must map labels to indices from 0, but maps {label!r} to {index!r:.60}.")
        if not is_unicode(label):
            raise UserError(f"{source} has the label {label!r:.60}, which is not UTF-8 text.")
    return {str(label): int(index) for label, index in table.items()}


def label_names(indices: Mapping[str, int], source: object) -> list[str]:
    """Where labels share an index, its name is the last in sorted order."""
    names = {indices[label]: label for label in sorted(indices)}
    if (gap := next(index for index in itertools.count() if index not in names)) < len(names):
        raise UserError(f"{source} has no label with the index {gap}. Indices must run from 0 without gaps.")
    return [names[index] for index in range(len(names))]
