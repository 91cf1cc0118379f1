"""Stands between HDF5 and the disk. After a failed write, HDF5 cannot close its file, and crashes the process."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py


@contextmanager
def writing_hdf(path: Path, *, is_new: bool) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """Yields the file, and a function that raises the OSError of a failed write. The block's end does that too."""
    with _NeverFailing(path, "w+" if is_new else "r+") as disk:
        with h5py.File(disk, "w" if is_new else "r+") as file:
            yield file, disk.check
        disk.check()


class _NeverFailing(io.FileIO):
    """From the first failure on, what is written stays in memory."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self._failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        while rest and not self._failure:
            try:
                rest = rest[super().write(rest) :]
            except OSError as error:
                self._failure = error.with_traceback(None)
        if rest:
            self._unwritten.append((self.tell(), bytes(rest)))
        return size

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self.tell()
        count = super().readinto(view) or 0
        view[count:] = bytes(len(view) - count)
        for offset, data in self._unwritten:
            first, end = max(offset, start), min(offset + len(data), start + len(view))
            if first < end:
                view[first - start : end - start] = data[first - offset : end - offset]
        return len(view)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self._failure = self._failure or error
            return size or 0
