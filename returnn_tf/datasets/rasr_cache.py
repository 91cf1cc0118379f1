"""Reads the times of the frames in RASR's feature caches, and in bundles of them."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from returnn_tf.datasets.reading import existing_file, read_entries
from returnn_tf.errors import UserError, foreign_reader

_MAGIC = b"SP_ARC1\0"
_ENTRY_START = 0xAA55AA55
_ZLIB_OR_GZIP = 47


class FeatureCache:
    def __init__(self, path: Path) -> None:
        self._path = existing_file(path)
        files = map(existing_file, read_entries(self._path)) if path.suffix == ".bundle" else [self._path]
        self._entries = {name: (file, position) for file in files for name, position in _positions(file).items()}

    def frame_times(self, segment: str) -> np.ndarray:
        """[frames, 2]: the start and end of each, in seconds of the recording."""
        if segment not in self._entries:
            raise UserError(f"The feature cache {self._path} has no segment {segment!r}.")
        path, position = self._entries[segment]
        with _reading(path) as file:
            file.seek(position)
            size, packed_size, _ = _unpack(file, "<III")
            content = _read(file, packed_size or size)
            return _times(zlib.decompress(content, _ZLIB_OR_GZIP) if packed_size else content)


@contextmanager
def _reading(path: Path) -> Iterator[BinaryIO]:
    with foreign_reader(f"{path} is no whole feature cache of RASR"), path.open("rb") as file:
        yield file


def _positions(path: Path) -> dict[str, int]:
    with _reading(path) as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise ValueError("it does not start like one")
        has_table = _read(file, 1) != b"\0"
        return dict(_from_table(file) if has_table else _from_scan(file))


def _from_table(file: BinaryIO) -> Iterator[tuple[str, int]]:
    file.seek(-8, 2)
    file.seek(*_unpack(file, "<Q"))
    for _ in range(*_unpack(file, "<I")):
        yield _name(file), _unpack(file, "<QII")[0]


def _from_scan(file: BinaryIO) -> Iterator[tuple[str, int]]:
    """RASR writes the table only when it closes a cache."""
    while file.read(4) == struct.pack("<I", _ENTRY_START):
        yield _name(file), file.tell()
        size, packed_size, _ = _unpack(file, "<III")
        file.seek((packed_size or size) + 4, 1)


def _times(content: bytes) -> np.ndarray:
    """An entry is its type's name and a count. Each frame is a size, as many float32, and two float64."""
    kind = b"vector-f32"
    if content[4 : 4 + len(kind)] != kind:
        raise ValueError("an entry holds no feature vectors")
    start = 8 + len(kind)
    (count,) = struct.unpack_from("<I", content, start - 4)
    if not count:
        return np.zeros((0, 2))
    frames = np.frombuffer(content, np.uint8, offset=start).reshape(count, -1)
    times = frames[:, -16:].copy().view("<f8")
    if not np.isfinite(times).all():
        raise ValueError("a frame has no time")
    return times


def _name(file: BinaryIO) -> str:
    return _read(file, *_unpack(file, "<I")).decode(errors="replace")


def _unpack(file: BinaryIO, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, _read(file, struct.calcsize(layout)))


def _read(file: BinaryIO, size: int) -> bytes:
    if len(content := file.read(size)) < size:
        raise ValueError("it ends too early")
    return content
