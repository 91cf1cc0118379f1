"""Vocabularies turn text into label indices, and back."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.bpe import Merges
from returnn_tf.datasets.extras import import_extra
from returnn_tf.datasets.reading import (
    FileName,
    existing_file,
)
from returnn_tf.datasets.vocabulary_files import label_names, read_indices
from returnn_tf.errors import UserError, blame, suggest
from returnn_tf.options import from_options

Label = str | int | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Vocabulary:
    """Labels that white space separates. `labels` has the name of each index."""

    vocab_file: FileName | None = None
    unknown_label: Label = "UNK"
    seq_postfix: list[int] | tuple[int, ...] | int | None = None
    num_labels: int | None = None
    bos_label: Label = None
    eos_label: Label = None
    pad_label: Label = None
    labels: list[str] = field(default_factory=list)

    separator: ClassVar[str] = " "
    unknown_mend: ClassVar[str] = "set unknown_label to stand for it"
    unsupported: ClassVar[tuple[str, ...]] = (
        "special_symbols_via_file",
        "control_symbols",
        "user_defined_symbols",
        "single_whitespace_split",
    )

    def __post_init__(self) -> None:
        if self.vocab_file:
            object.__setattr__(self, "labels", label_names(self.indices, self._source))
        if not self.labels:
            raise UserError(f"{self._source} is empty." if self.vocab_file else "A vocabulary needs a vocab_file.")
        if self.num_labels not in (None, len(self)):
            raise UserError(f"{self._source} has {len(self)} labels, not {self.num_labels}.", option="num_labels")
        for option in ("bos_label", "eos_label", "pad_label"):
            with blame(option=option):
                self.index(getattr(self, option))
        for index in self._postfix:
            with blame(option="seq_postfix"):
                self.index(index)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def indices(self) -> dict[str, int]:
        if self.vocab_file:
            return read_indices(existing_file(self.vocab_file))
        return {label: index for index, label in enumerate(self.labels)}

    @cached_property
    def _source(self) -> str:
        return str(existing_file(self.vocab_file)) if self.vocab_file else "The vocabulary"

    @cached_property
    def _postfix(self) -> list[int]:
        return [self.seq_postfix] if isinstance(self.seq_postfix, int) else list(self.seq_postfix or ())

    def index(self, label: Label) -> int | None:
        """The index of a label that is given by name or by index."""
        if label is None or (isinstance(label, int) and 0 <= label < len(self)):
            return label
        if label not in self.indices:
            raise UserError(f"{self._source} has {len(self)} labels, and {label!r} is not among them.")
        return self.indices[str(label)]

    def split(self, text: str) -> Collection[str]:
        return text.split()

    def encode(self, text: str) -> list[int]:
        symbols, indices = self.split(text), self.indices
        try:
            return [*map(indices.__getitem__, symbols), *self._postfix]
        except KeyError as missing:
            unknown = self._unknown_index(missing.args[0])
            return [indices.get(symbol, unknown) for symbol in symbols] + self._postfix

    def _unknown_index(self, symbol: str) -> int:
        if self.unknown_label is None:
            raise UserError(f"{self._source} has no label {symbol!r:.60}. Add it, or {self.unknown_mend}.")
        if isinstance(self.unknown_label, str) and self.unknown_label not in self.indices:
            raise UserError(f"{self._source} has neither {symbol!r} nor the unknown_label {self.unknown_label!r}.")
        return self.index(self.unknown_label) or 0

    def encode_all(self, texts: list[str], where: Callable[[int], str], dtype: str = "int32") -> list[np.ndarray]:
        """An array for each text. `where` names the place of the n-th text, for errors."""
        rows: list[list[int]] = []
        try:
            for text in texts:
                rows.append(self.encode(text))
        except UserError as error:
            raise UserError(f"{where(len(rows))}: {error.message}") from None
        joined = np.fromiter(itertools.chain.from_iterable(rows), dtype)
        return [joined[start:end] for start, end in itertools.pairwise(itertools.accumulate(map(len, rows), initial=0))]

    def decode(self, ids: Iterable[int]) -> str:
        return self._joint.join(self.labels[index] for index in ids)

    @cached_property
    def _joint(self) -> str:
        return "" if all(len(label) == 1 for label in self.labels) else self.separator


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CharacterTargets(Vocabulary):
    """Every character is a label, spaces too."""

    unknown_label: Label = "@"
    separator: ClassVar[str] = ""

    def split(self, text: str) -> Collection[str]:
        return text


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Utf8ByteTargets(Vocabulary):
    """Every byte is a label."""

    labels: list[str] = field(init=False, default_factory=lambda: [chr(byte) for byte in range(256)])
    vocab_file: None = None

    def encode(self, text: str) -> list[int]:
        return [*text.encode(), *self._postfix]

    def decode(self, ids: Iterable[int]) -> str:
        return bytes(map(int, ids)).decode(errors="replace")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BytePairEncoding(Vocabulary):
    """Subwords by the codes of subword-nmt. All pieces of a word but the last end in @@."""

    bpe_file: FileName

    def __post_init__(self) -> None:
        super().__post_init__()
        with blame(option="bpe_file"):
            existing_file(self.bpe_file)

    @cached_property
    def _merges(self) -> Merges:
        return Merges(existing_file(self.bpe_file), self.indices)

    def split(self, text: str) -> Collection[str]:
        return list(self._merges.split(text))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SentencePieces(Vocabulary):
    """Subwords by a model of the sentencepiece package."""

    model_file: FileName
    add_bos: bool = False
    add_eos: bool = False
    reverse: bool = False
    enable_sampling: bool = False
    nbest_size: int = -1
    alpha: float = 0.1
    labels: list[str] = field(init=False, default_factory=list)
    vocab_file: None = None

    def __post_init__(self) -> None:
        self.labels.extend(self._processor.id_to_piece(list(range(len(self._processor)))))
        super().__post_init__()

    @cached_property
    def _processor(self) -> Any:
        path = existing_file(self.model_file)
        package = import_extra("sentencepiece", extra="sentencepiece")
        names = ("add_bos", "add_eos", "reverse", "enable_sampling", "nbest_size", "alpha")
        try:
            return package.SentencePieceProcessor(model_file=str(path), **{name: getattr(self, name) for name in names})
        except (OSError, RuntimeError):
            raise UserError(f"{path} is not a SentencePiece model.", option="model_file") from None

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text) + self._postfix


_CLASSES = {
    cls.__name__: cls for cls in (Vocabulary, CharacterTargets, Utf8ByteTargets, BytePairEncoding, SentencePieces)
}
_REFUSED = ("SamplingBytePairEncoding", "HuggingFaceTokenizer")


def open_vocabulary(options: Mapping[str, Any] | Vocabulary) -> Vocabulary:
    if isinstance(options, Vocabulary):
        return options
    given = dict(options)
    name = str(given.pop("class", "BytePairEncoding" if "bpe_file" in given else "Vocabulary"))
    if name in _REFUSED:
        raise UserError(f"RETURNN has the vocabulary {name}, but it is not supported here.", option="class")
    if name not in _CLASSES:
        raise UserError(f"There is no vocabulary class {name!r}. {suggest(name, _CLASSES)}", option="class")
    return from_options(_CLASSES[name], given)
