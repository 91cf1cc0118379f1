"""LmDataset: a sequence of symbols for each line of text."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.bliss import read_segments
from returnn_tf.datasets.reading import (
    FileName,
    existing_file,
    existing_files,
    read_dict,
    read_lines,
    read_strings,
    some_files,
)
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.datasets.strings import StringTable
from returnn_tf.datasets.vocabulary import Vocabulary, open_vocabulary
from returnn_tf.datasets.vocabulary_files import read_indices
from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.options import from_options

_SPECIAL = r"\[[^\]]*\]*"
_SYMBOL_SOURCES = ("orth_vocab", "orth_symbols_file", "orth_symbols_map_file")


@dataclass(frozen=True, kw_only=True)
class Orthography:
    """`parse_orth_opts`: how text is split into symbols. A special symbol looks like [NOISE]."""

    word_based: bool = False
    remove_chars: str = "(){}"
    square_brackets_for_specials: bool = True
    upper_case_special: bool = True

    unsupported: ClassVar[tuple[str, ...]] = ("prefix", "postfix", "collapse_spaces", "final_strip")

    def split(self, text: str) -> list[str]:
        for character in self.remove_chars:
            text = text.replace(character, "")
        text = " ".join(text.split())
        if not (self.square_brackets_for_specials and "[" in text):
            return text.split() if self.word_based else list(text)
        if self.upper_case_special:
            text = re.sub(_SPECIAL, lambda match: match[0].upper(), text)
        return re.findall(rf"{_SPECIAL}[^ \[]*|[^ \[]+" if self.word_based else f"{_SPECIAL}|.", text)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Symbols(Vocabulary):
    """A vocabulary whose symbols a function finds."""

    symbols_of: Callable[[str], list[str]]
    has_index_column: bool

    unknown_mend: ClassVar[str] = "set auto_replace_unknown_symbol"

    def split(self, text: str) -> list[str]:
        return self.symbols_of(text)

    @cached_property
    def indices(self) -> dict[str, int]:
        return read_indices(existing_file(self.vocab_file or ""), has_index_column=self.has_index_column)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LmDataset(Dataset):
    corpus_file: FileName | list[FileName] | tuple[FileName, ...]
    skip_empty_lines: bool = True
    seq_list_file: FileName | list[FileName] | None = None
    tag_prefix: str | None = None
    orth_post_process: Callable[[str], str] | None = None
    orth_vocab: dict[str, Any] | Vocabulary | None = None
    orth_symbols_file: FileName | None = None
    orth_symbols_map_file: FileName | None = None
    orth_replace_map_file: FileName | None = None
    parse_orth_opts: dict[str, Any] | None = None
    word_based: bool = False
    word_end_symbol: str | None = None
    seq_end_symbol: str | None = "[END]"
    unknown_symbol: str | None = "[UNKNOWN]"
    auto_replace_unknown_symbol: bool = False
    error_on_invalid_seq: bool = True
    add_delayed_seq_data: bool = False
    delayed_seq_data_start_symbol: str = "[START]"
    dtype: Literal["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"] | None = None

    unsupported: ClassVar[tuple[str, ...]] = ("phone_info", "add_random_phone_seqs")
    without_effect: ClassVar[tuple[str, ...]] = ("log_auto_replace_unknown_symbols", "log_skipped_seqs")

    @cached_property
    def _files(self) -> list[Path]:
        with blame(option="corpus_file"):
            return some_files(self.corpus_file)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        given = [option for option in _SYMBOL_SOURCES if getattr(self, option) is not None]
        if len(given) != 1:
            raise UserError(f"Give exactly one of {', '.join(_SYMBOL_SOURCES)}.")
        with blame(option=given[0]):
            if self.orth_vocab is not None:
                for option in ("orth_replace_map_file", "parse_orth_opts", "word_end_symbol"):
                    if getattr(self, option):
                        raise UserError(f"orth_vocab splits the text by itself. Remove {option}.", option=option)
                return open_vocabulary(self.orth_vocab)
            return _Symbols(
                vocab_file=existing_file(getattr(self, given[0])),
                has_index_column=self.orth_symbols_map_file is not None,
                unknown_label=self.unknown_symbol if self.auto_replace_unknown_symbol else None,
                symbols_of=self._splitter(),
            )

    def _splitter(self) -> Callable[[str], list[str]]:
        orthography = from_options(Orthography, {"word_based": self.word_based, **(self.parse_orth_opts or {})})
        replacements, ending = {}, [self.seq_end_symbol] if self.seq_end_symbol else []
        if self.orth_replace_map_file:
            path = existing_file(self.orth_replace_map_file)
            for symbol, text in read_dict(path).items():
                if not isinstance(text, str):
                    raise UserError(f"{path} must map symbols to text, but maps {symbol!r} to {text!r:.60}.")
                replacements[symbol] = orthography.split(text)
        if self.word_end_symbol and not orthography.word_based:
            replacements[" "] = [self.word_end_symbol]
            ending.insert(0, self.word_end_symbol)

        def split(text: str) -> list[str]:
            symbols = orthography.split(text)
            if not replacements.keys().isdisjoint(symbols):
                symbols = [new for symbol in symbols for new in replacements.get(symbol, [symbol])]
            return symbols + ending

        return split

    @cached_property
    def _start_index(self) -> int | None:
        with blame(option="delayed_seq_data_start_symbol"):
            return self._vocabulary.index(self.delayed_seq_data_start_symbol) if self.add_delayed_seq_data else None

    @cached_property
    def streams(self) -> dict[str, Stream]:
        _ = self._files  # a missing one shows at once
        if not (self.error_on_invalid_seq or self.auto_replace_unknown_symbol):
            message = "Skipping lines with unknown symbols is not supported here. Set auto_replace_unknown_symbol."
            raise UserError(message, option="error_on_invalid_seq")
        if self.orth_vocab is None:
            with blame(option="seq_end_symbol"):
                self._vocabulary.encode("")
        stream = Stream.of_labels(self._vocabulary, self.dtype or "int32")
        if len(self._vocabulary) - 1 > np.iinfo(stream.dtype).max:
            raise UserError(f"{len(self._vocabulary)} labels do not fit in {stream.dtype}.", option="dtype")
        return dict.fromkeys(["data"] if self._start_index is None else ["data", "delayed"], stream)

    @property
    def input_key(self) -> str:
        return "delayed"

    def _numbered_lines(self) -> Iterator[tuple[Path, int, str]]:
        for path in self._files:
            is_bliss = path.name.endswith((".xml", ".xml.gz"))
            lines = (segment.text for segment in read_segments(path)) if is_bliss else read_lines(path)
            for number, line in enumerate(lines, 1):
                if (text := line.strip()) or not self.skip_empty_lines:
                    yield path, number, text

    @cached_property
    def _lines(self) -> StringTable:
        return StringTable(text for _, _, text in self._numbered_lines())

    @cached_property
    def _given_tags(self) -> StringTable:
        paths = existing_files(self.seq_list_file or [])
        tags = StringTable(tag for path in paths for tag in read_strings(path))
        if len(tags) != len(self):
            names = " and ".join(map(str, paths))
            raise UserError(f"There are {len(tags)} tags in {names}, but {len(self)} sequences in the corpus.")
        return tags

    def __len__(self) -> int:
        return len(self._lines)

    def tags(self, indices: np.ndarray) -> list[str]:
        if self.seq_list_file:
            return self._given_tags.take(indices)
        prefix = "line-" if self.tag_prefix is None else self.tag_prefix
        return [f"{prefix}{index}" for index in indices.tolist()]

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        return self._lines.byte_counts(indices)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        def where(n: int) -> str:
            path, number, _ = next(itertools.islice(self._numbered_lines(), indices[n], None))
            return f"{path}:{number}"

        texts = self._lines.take(indices)
        if self.orth_post_process:
            with user_code():
                texts = [self.orth_post_process(text) for text in texts]
        rows = self._vocabulary.encode_all(texts, where, self.streams["data"].dtype)
        start = np.array([self._start_index or 0], self.streams["data"].dtype)
        return {key: rows if key == "data" else [np.concatenate((start, row))[:-1] for row in rows] for key in keys}
