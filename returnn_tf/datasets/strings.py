"""Many millions of strings in little memory: the lines of a corpus, or its tags."""

from __future__ import annotations

import os
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from returnn_tf.datasets.reading import blocks
from returnn_tf.errors import UserError

MAX_BYTES_IN_MEMORY = 2**24
BLOCK = 2**14


def in_blocks(indices: np.ndarray, size: int = BLOCK) -> Iterator[np.ndarray]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


class StringTable:
    """An immutable list of strings. A large one lies in a temporary file, and takes 8 bytes of memory for each."""

    def __init__(self, strings: Iterable[str] = (), *, encoded: Iterable[list[bytes]] | None = None) -> None:
        """`encoded` gives the strings in blocks of UTF-8 instead, which is faster."""
        self._content = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY)  # noqa: SIM115 - lives as long as the table
        weakref.finalize(self, self._content.close)
        bounds = array("q", [0])
        try:
            for block in blocks(map(str.encode, strings), BLOCK) if encoded is None else encoded:
                bounds.frombytes((np.fromiter(map(len, block), np.int64).cumsum() + bounds[-1]).tobytes())
                self._content.write(b"".join(block))
            self._content.seek(0)
        except OSError as error:
            folder = tempfile.gettempdir()
            raise UserError(f"Cannot write to {folder}: {error.strerror}. Set TMPDIR to a folder with room.") from None
        self._bounds = np.frombuffer(bounds, np.int64)
        self._in_memory = self._content.read() if bounds[-1] <= MAX_BYTES_IN_MEMORY else None
        if self._in_memory is not None:
            self._content.close()

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def byte_counts(self, indices: np.ndarray) -> np.ndarray:
        return self._bounds[indices + 1] - self._bounds[indices]

    def take(self, indices: np.ndarray) -> list[str]:
        starts, ends = self._bounds[indices], self._bounds[indices + 1]
        content = self._in_memory
        if content is None:
            file = self._content.fileno()
            if len(indices) < 2 or not np.array_equal(starts[1:], ends[:-1]):
                spans = zip(starts.tolist(), (ends - starts).tolist(), strict=True)
                return [os.pread(file, size, start).decode() for start, size in spans]
            content = os.pread(file, ends[-1] - starts[0], starts[0])
            starts, ends = starts - starts[0], ends - starts[0]
        return [content[start:end].decode() for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


class TagIndex:
    """Finds sequences by tag. It keeps 64-bit hashes, and only those tags whose hashes are equal."""

    def __init__(self, count: int, tags: Callable[[np.ndarray], list[str]], owner: str) -> None:
        self._owner = owner
        self._hashes = np.empty(count, np.int64)
        for block in in_blocks(np.arange(count)):
            self._hashes[block] = _hashes(tags(block))
        self._indices = np.argsort(self._hashes)
        self._hashes.sort()
        equal = np.flatnonzero(self._hashes[1:] == self._hashes[:-1])
        self._exact: dict[str, int] = {}
        for suspects in blocks(np.unique(self._indices[np.r_[equal, equal + 1]]).tolist(), BLOCK):
            for index, tag in zip(suspects, tags(np.array(suspects)), strict=True):
                if (first := self._exact.setdefault(tag, index)) != index:
                    raise UserError(f"{owner} has the tag {tag!r} twice, as its sequences {first} and {index}.")

    def find(self, tags: list[str]) -> np.ndarray:
        wanted = _hashes(tags)
        slots = np.searchsorted(self._hashes, wanted)
        present = slots < len(self._hashes)
        present[present] = self._hashes[slots[present]] == wanted[present]
        if not present.all():
            raise UserError(f"{self._owner} has no sequence with the tag {tags[present.argmin()]!r}.")
        found = self._indices[slots]
        if self._exact:
            found[:] = [self._exact.get(tag, index) for tag, index in zip(tags, found.tolist(), strict=True)]
        return found


def _hashes(tags: list[str]) -> np.ndarray:
    return np.fromiter(map(hash, tags), np.int64, len(tags))
