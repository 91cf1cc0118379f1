"""TranslationDataset: a source and a target text, aligned by line."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.reading import FileName, existing_file, existing_files, numbered_entries, read_lines
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.datasets.strings import StringTable
from returnn_tf.datasets.vocabulary import Vocabulary
from returnn_tf.errors import UserError

_SIDES = {"data": "source", "classes": "target"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TranslationDataset(Dataset):
    """`path` holds source.POSTFIX and target.POSTFIX, perhaps gzipped, and a SIDE.vocab.pkl for each."""

    path: str | os.PathLike[str]
    file_postfix: str
    source_postfix: str = ""
    target_postfix: str = ""
    source_only: bool = False
    search_without_reference: bool = False
    unknown_label: str | dict[str, str | None] | None = None
    seq_list_file: FileName | None = None

    @cached_property
    def _files(self) -> dict[str, Path]:
        keys = ["data"] if self.source_only or self.search_without_reference else _SIDES
        return {key: self._find(f"{_SIDES[key]}.{self.file_postfix}") for key in keys}

    def _find(self, name: str) -> Path:
        for path in (Path(self.path, name), Path(self.path, f"{name}.gz")):
            if path.exists():
                return path
        raise UserError(f"There is no file {name} or {name}.gz in {Path(self.path).absolute()}.", option="path")

    @cached_property
    def _vocabularies(self) -> dict[str, Vocabulary]:
        unknown = (
            self.unknown_label if isinstance(self.unknown_label, dict) else dict.fromkeys(_SIDES, self.unknown_label)
        )
        if strays := unknown.keys() - _SIDES.keys():
            raise UserError(f"The keys are 'data' and 'classes', not {min(strays)!r}.", option="unknown_label")
        return {
            key: Vocabulary(vocab_file=self._find(f"{_SIDES[key]}.vocab.pkl"), unknown_label=unknown.get(key))
            for key in (["data"] if self.source_only else _SIDES)
        }

    @cached_property
    def streams(self) -> dict[str, Stream]:
        existing_files([*self._files.values(), *filter(None, [self.seq_list_file])])  # a missing one shows at once
        return {key: Stream.of_labels(vocabulary) for key, vocabulary in self._vocabularies.items()}

    @cached_property
    def _lines(self) -> dict[str, StringTable]:
        return {key: StringTable(read_lines(path)) for key, path in self._files.items()}

    @cached_property
    def _count(self) -> int:
        """Blank lines count, as they keep the sides aligned, but not at the end of all files."""
        counts = [len(lines) for lines in self._lines.values()]
        count = max(map(_without_blank_end, self._lines.values()))
        if count > min(counts):
            found = ", but ".join(f"{path} has {n} lines" for path, n in zip(self._files.values(), counts, strict=True))
            raise UserError(f"{found}. Each source line needs its target line.")
        return count

    def __len__(self) -> int:
        return self._count

    def candidates(self, epoch: int) -> np.ndarray:
        if not self.seq_list_file:
            return super().candidates(epoch)
        path, listed = existing_file(self.seq_list_file), []
        for number, text in numbered_entries(path):
            if not (text.isdecimal() and float(text) < len(self)):
                raise UserError(f"{path}:{number}: {text!r:.60} is not a line number from 0 to {len(self) - 1}.")
            listed.append(int(text))
        return np.array(listed, int)

    def tags(self, indices: np.ndarray) -> list[str]:
        return [f"line-{index}" for index in indices.tolist()]

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray:
        return np.array([len(text.split()) for text in self._texts(indices, key)], int)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        def column(key: str) -> list[np.ndarray]:
            texts = self._texts(indices, key)
            return self._vocabularies[key].encode_all(texts, lambda n: f"{self._files[key]}:{indices[n] + 1}")

        return {key: column(key) for key in keys}

    def _texts(self, indices: np.ndarray, key: str) -> list[str]:
        if key not in self._files:  # search_without_reference keeps the target's vocabulary, but has no text
            return [""] * len(indices)
        postfix = self.source_postfix if key == "data" else self.target_postfix
        return [line.strip() + postfix for line in self._lines[key].take(indices)]


def _without_blank_end(lines: StringTable) -> int:
    count = len(lines)
    while count and not lines.take(np.array([count - 1]))[0].strip():
        count -= 1
    return count
