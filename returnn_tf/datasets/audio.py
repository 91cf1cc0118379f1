"""What the datasets of recordings with transcripts share."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from returnn_tf.datasets.archives import Archive
from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.extras import import_extra
from returnn_tf.datasets.features import AudioFeatures
from returnn_tf.datasets.sounds import check_same_rate, open_sound
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.datasets.strings import StringTable
from returnn_tf.datasets.vocabulary import Vocabulary
from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.options import from_options


class Recording(NamedTuple):
    tag: str
    text: str
    archive: int
    file: str
    sort_length: int


class _Table:
    """Recordings, by column."""

    def __init__(self, rows: list[Recording]) -> None:
        self.tags, self.texts = StringTable(row.tag for row in rows), StringTable(row.text for row in rows)
        self.archives, self.files = np.array([row.archive for row in rows], int), StringTable(row.file for row in rows)
        self.sort_lengths = np.array([row.sort_length for row in rows], int)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Recordings(Dataset):
    """The streams are `data` (features), `classes` (labels), `orth` (the text's bytes) and `raw` (the text)."""

    audio: dict[str, Any] | None
    fixed_random_subset: int | float | None = None
    fixed_random_subset_seed: int = 42

    @cached_property
    @abstractmethod
    def archives(self) -> list[Archive]: ...

    @cached_property
    @abstractmethod
    def vocabulary(self) -> Vocabulary | None: ...

    @abstractmethod
    def list_recordings(self) -> list[Recording]: ...

    @property
    @abstractmethod
    def text_function(self) -> Callable[[str], str] | None:
        """Changes each text before it is encoded."""

    @cached_property
    def _features(self) -> AudioFeatures:
        with blame(option="audio"):
            import_extra("soundfile", extra="audio")
            return from_options(AudioFeatures, self.audio or {})

    @cached_property
    def streams(self) -> dict[str, Stream]:
        _ = self.archives  # a missing one shows at once
        streams = {"orth": Stream(256, True, (None,), "uint8"), "raw": Stream(None, False, (), "string")}
        if self.vocabulary is not None:
            streams = {"classes": Stream.of_labels(self.vocabulary), **streams}
        if self.audio is not None:
            streams = {"data": Stream(self._features.dim, False, (None, self._features.dim), "float32"), **streams}
        return streams

    @property
    def input_key(self) -> str:
        return "data"

    @cached_property
    def _table(self) -> _Table:
        rows, subset = self.list_recordings(), self.fixed_random_subset
        if subset:
            if subset < 0:
                raise UserError("fixed_random_subset is a share or a count, so it cannot be negative.")
            order = np.random.RandomState(self.fixed_random_subset_seed % 2**32).permutation(len(rows))
            rows = [rows[index] for index in order[: int(subset * len(rows) if subset < 1 else subset)]]
        return _Table(rows)

    def __len__(self) -> int:
        return len(self._table.tags)

    def tags(self, indices: np.ndarray) -> list[str]:
        return self._table.tags.take(indices)

    def files(self, indices: np.ndarray) -> list[Path]:
        archives = (self.archives[number] for number in self._table.archives[indices])
        return [archive.path / file for archive, file in zip(archives, self._table.files.take(indices), strict=True)]

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        return self._table.sort_lengths[indices]

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray | None:
        if key != "data":
            return np.array([array.size for array in self._text_column(indices, key)], int)
        if self._features.pre_process or self._features.post_process:
            return None
        counts = []
        for index in indices.tolist():
            with self._sound(index) as (sound, _):
                counts.append(self._features.frame_count(sound.frames, sound.samplerate))
        return np.array(counts, int)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        def features() -> list[np.ndarray]:
            return [self._extract(*named, epoch) for named in zip(indices.tolist(), self.tags(indices), strict=True)]

        return {key: features() if key == "data" else self._text_column(indices, key) for key in keys}

    def _text_column(self, indices: np.ndarray, key: str) -> list[np.ndarray]:
        texts = self._table.texts.take(indices)
        if key == "raw":
            return [np.array(text, object) for text in texts]
        if key == "orth":
            return [np.array(bytearray(text.encode()), np.uint8) for text in texts]
        if self.text_function:
            with user_code():
                texts = [self.text_function(text) for text in texts]

        def where(n: int) -> str:
            return f"{self.archives[self._table.archives[indices[n]]].path}, sequence {self.tags(indices)[n]}"

        assert self.vocabulary is not None
        return self.vocabulary.encode_all(texts, where)

    @contextmanager
    def _sound(self, index: int) -> Iterator[tuple[Any, Path]]:
        archive, file = self.archives[self._table.archives[index]], self._table.files.take(np.array([index]))[0]
        with open_sound(archive.open(file), archive.path / file) as sound:
            yield sound, archive.path / file

    @cached_property
    def _rate_to_match(self) -> tuple[object, int]:
        if self._features.sample_rate:
            return "the option sample_rate", self._features.sample_rate
        with self._sound(0) as (sound, name):
            return name, sound.samplerate

    def _extract(self, index: int, tag: str, epoch: int) -> np.ndarray:
        with self._sound(index) as (sound, name):
            samples, rate = sound.read(), sound.samplerate
        check_same_rate(name, rate, *self._rate_to_match)
        if not len(samples):
            raise UserError(f"{name} is cut short: it has no samples.")
        return self._features(samples, rate, tag, functools.partial(self.draws, epoch, index))
