"""What the datasets of recordings with transcripts share."""

from __future__ import annotations

import functools
import io
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.extras import import_extra
from returnn_tf.datasets.features import AudioFeatures
from returnn_tf.datasets.reading import open_bytes
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.datasets.strings import StringTable
from returnn_tf.datasets.vocabulary import Vocabulary
from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.options import from_options

MAX_MEMBER_BYTES = 2**31


class Archive:
    """A zip file or a folder."""

    def __init__(self, path: Path) -> None:
        if not (path.is_dir() or zipfile.is_zipfile(path)):
            raise UserError(f"{path} is not a zip file, or it is cut short.")
        self.path = path

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        with self._unzipping(self.path):
            return zipfile.ZipFile(self.path)

    def names(self, suffix: str) -> list[str]:
        if self.path.is_dir():
            return [path.relative_to(self.path).as_posix() for path in self.path.rglob(f"*{suffix}")]
        return [name for name in self._zip.namelist() if name.endswith(suffix) and not name.startswith("__MACOSX/")]

    def open(self, name: str) -> io.BytesIO:
        if self.path.is_dir():
            with open_bytes(self.path / name) as file:
                return io.BytesIO(file.read())
        with self._unzipping(self.path / name):
            if self._zip.getinfo(name).file_size > MAX_MEMBER_BYTES:
                raise UserError(f"{self.path / name} is larger than the limit of {MAX_MEMBER_BYTES} bytes.")
            return io.BytesIO(self._zip.read(name))

    @contextmanager
    def _unzipping(self, name: Path) -> Iterator[None]:
        try:
            yield
        except KeyError:
            raise UserError(f"{self.path} has no file {name.relative_to(self.path)}.") from None
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise UserError(f"Cannot read {name}: {error}.") from None


@contextmanager
def open_sound(source: Path | io.BytesIO, name: object, *, mono: bool = True) -> Iterator[Any]:
    """A soundfile.SoundFile that has samples."""
    soundfile = import_extra("soundfile", extra="audio")
    try:
        with soundfile.SoundFile(source) as sound:
            if mono and sound.channels != 1:
                raise UserError(f"{name} has {sound.channels} channels. Convert it to mono.")
            if not sound.frames:
                raise UserError(f"{name} has no samples.")
            yield sound
    except soundfile.LibsndfileError as error:
        raise UserError(f"Cannot read {name} as audio: {error.error_string}") from None


def check_same_rate(name: object, rate: int, other: object, other_rate: int) -> None:
    if rate != other_rate:
        raise UserError(f"{name} has {rate} samples a second, but {other} has {other_rate}. Resample to one rate.")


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
        if not self.archives:
            raise UserError("The list of files is empty.", option="path")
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
