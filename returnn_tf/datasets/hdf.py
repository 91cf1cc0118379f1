"""HDFDataset: files in which each stream is its sequences joined along the first axis."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.joining import Segments
from returnn_tf.datasets.reading import FileName, some_files
from returnn_tf.datasets.streams import Columns, Stream, dtype_name
from returnn_tf.datasets.strings import BLOCK, StringTable
from returnn_tf.datasets.vocabulary import Vocabulary
from returnn_tf.errors import UserError, blame, foreign_reader

MAX_OPEN_FILES = 64
# Reading this many bytes too many costs as much as one more read.
_BYTES_WORTH_A_READ = 2**12
_SMALLEST_LISTED_CHUNK_BYTES = 2**13


def _reading(path: Path) -> AbstractContextManager[None]:
    return foreign_reader(f"Cannot read {path} as an HDF dataset")


def _texts(values: np.ndarray) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values.tolist()]


class _Handle:
    """An open file. Looking up one of its arrays is slow, so that is done once."""

    def __init__(self, path: Path) -> None:
        # With a chunk cache, HDF5 would read a whole chunk for each short sequence.
        self.file = h5py.File(path, "r", rdcc_nbytes=0)
        self.array = functools.cache(self.file.__getitem__)


class _Layout:
    """Where an array's chunks lie in its file. The system reads a short span several times faster than HDF5 does."""

    def __init__(self, array: h5py.Dataset) -> None:
        self._frame_bytes = array.nbytes // len(array)
        self._chunk_frames = array.chunks[0] if array.chunks else len(array)
        self._offsets: dict[int, int] = {}
        if array.file.userblock_size or array.id.get_create_plist().get_nfilters():
            return
        if (offset := array.id.get_offset()) is not None:
            self._offsets[0] = offset
        large = self._chunk_frames * self._frame_bytes >= _SMALLEST_LISTED_CHUNK_BYTES
        if large and array.chunks and array.chunks[1:] == array.shape[1:] and hasattr(array.id, "chunk_iter"):
            array.id.chunk_iter(lambda chunk: self._offsets.update({chunk.chunk_offset[0]: chunk.byte_offset}))

    def read(self, array: h5py.Dataset, spans: Iterable[tuple[int, int]]) -> list[np.ndarray]:
        descriptor, dtype, frame_shape = array.file.id.get_vfd_handle(), array.dtype, array.shape[1:]
        arrays = []
        for start, end in spans:
            within = start % self._chunk_frames
            offset = self._offsets.get(start - within)
            if offset is None or not 0 < end - start <= self._chunk_frames - within:
                arrays.append(array[start:end])
                continue
            arrays.append(frames := np.empty((end - start, *frame_shape), dtype))
            if os.preadv(descriptor, [frames.data], offset + within * self._frame_bytes) != frames.nbytes:
                raise OSError("it ends too early")
        return arrays


class _HdfFile:
    """One file. Only its header is read at first."""

    def __init__(self, path: Path, handle: Callable[[Path], _Handle]) -> None:
        self.path, self._handle = path, functools.partial(handle, path)
        self._layouts: dict[str, _Layout] = {}
        with _reading(path):
            if not h5py.is_hdf5(path):
                raise UserError(f"{path} is not an HDF file. `returnn-tf tool hdf_dump` writes those.")
            file = self._handle().file
            for entry in ("seqTags", "seqLengths"):
                if entry not in file:
                    raise UserError(f"{path} is an HDF file, but not a dataset: it has no entry {entry}.")
            self.count = len(file["seqTags"])
            self._entries = {"data": "inputs"} if "inputs" in file else {}
            self._entries |= {key: f"targets/data/{key}" for key in sorted(file.get("targets/data", ()))}

    def streams(self) -> dict[str, Stream]:
        with _reading(self.path):
            return {key: self._stream(self._handle().file, key) for key in self._entries}

    def _stream(self, file: h5py.File, key: str) -> Stream:
        array = file[self._entries[key]]
        if self._entries[key] == "inputs":
            size, names = file.attrs.get("inputPattSize"), file.get("labels")
        else:
            size = file["targets/size"].attrs.get(key) if "targets/size" in file else None
            names = file.get(f"targets/labels/{key}")
        sparse = array.ndim == 1 and array.dtype.kind in "iu"
        dim = array.shape[-1] if array.ndim > 1 else None if size is None else int(np.ravel(size)[0])
        labels = _texts(names[...]) if names is not None and len(names) == dim else []
        vocab = Vocabulary(labels=labels, unknown_label=None) if labels and labels != ["dummy-label"] else None
        if sparse and dim is not None and dim <= 1 and not vocab:
            dim = None  # what the writers store when they do not know
        return Stream(dim, sparse, (None, *array.shape[1:]), dtype_name(array.dtype), vocab)

    @cached_property
    def tags(self) -> StringTable:
        with _reading(self.path):
            return StringTable(encoded=self._encoded_tags(self._handle().array("seqTags")))

    def _encoded_tags(self, stored: h5py.Dataset) -> Iterator[list[bytes]]:
        if stored.dtype.kind not in "OS" or stored.ndim != 1:
            raise UserError(f"{self.path} is damaged: seqTags must be a list of strings.")
        for start in range(0, self.count, BLOCK):
            block = stored[start : start + BLOCK].tolist()
            b" ".join(block).decode()  # so that a tag that is not UTF-8 shows now
            yield block

    @cached_property
    def _bounds(self) -> dict[str, np.ndarray]:
        """For each stream, where each sequence starts, and where the last one ends."""
        with _reading(self.path):
            handle = self._handle()
            table = handle.array("seqLengths")[...]
            table = table[:, None] if table.ndim == 1 else table
            if len(table) != self.count or table.shape[1] < len(self._entries) or (table < 0).any():
                found = f"{self.count} tags and {len(self._entries)} streams"
                raise UserError(f"{self.path} is damaged: seqLengths of shape {table.shape} does not fit {found}.")
            # A file without inputs may still have their column.
            spare = "inputs" not in self._entries.values() and table.shape[1] > len(self._entries)
            bounds = {}
            for column, (key, entry) in enumerate(self._entries.items(), int(spare)):
                bounds[key] = np.zeros(self.count + 1, np.int64)
                np.cumsum(table[:, column], out=bounds[key][1:])
                if bounds[key][-1] > len(handle.array(entry)):
                    found = f"{bounds[key][-1]} frames, but {entry} has {len(handle.array(entry))}"
                    raise UserError(f"{self.path} is damaged: seqLengths lists {found}.")
            return bounds

    def lengths(self, rows: np.ndarray, key: str) -> np.ndarray:
        return self._bounds[key][rows + 1] - self._bounds[key][rows]

    def read(self, rows: np.ndarray, key: str) -> list[np.ndarray]:
        starts, ends = self._bounds[key][rows], self._bounds[key][rows + 1]
        first, last = int(starts.min()), int(ends.max())
        spans = zip(starts.tolist(), ends.tolist(), strict=True)
        with _reading(self.path):
            array = self._handle().array(self._entries[key])
            frame_bytes = array.dtype.itemsize * int(np.prod(array.shape[1:]))
            if array.dtype.kind in "OS":
                return [np.array(_texts(array[start:end]), object) for start, end in spans]
            if (last - first - int((ends - starts).sum())) * frame_bytes <= len(rows) * _BYTES_WORTH_A_READ:
                block = array[first:last]
                return [block[start - first : end - first].copy() for start, end in spans]
            if key not in self._layouts:
                self._layouts[key] = _Layout(array)
            return self._layouts[key].read(array, spans)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class HDFDataset(Dataset):
    """The sequences of `files`, one file after another."""

    files: list[FileName] | tuple[FileName, ...] | FileName

    @cached_property
    def _files(self) -> list[_HdfFile]:
        handle = functools.lru_cache(MAX_OPEN_FILES)(_Handle)
        with blame(option="files"):
            files = [_HdfFile(path, handle) for path in some_files(self.files)]
        return [file for file in files if file.count] or files[:1]

    @cached_property
    def _segments(self) -> Segments:
        return Segments([file.count for file in self._files])

    @cached_property
    def streams(self) -> dict[str, Stream]:
        first, *others = self._files
        streams = first.streams()
        for other in others:
            theirs = other.streams()
            if theirs.keys() != streams.keys() or not all(theirs[key].is_like(streams[key]) for key in streams):
                found = f"{other.path} holds {_describe(theirs)}, but {first.path} holds {_describe(streams)}"
                raise UserError(f"{found}. All files must hold the same streams.", option="files")
        return streams

    def __len__(self) -> int:
        return len(self._segments)

    def tags(self, indices: np.ndarray) -> list[str]:
        return self._segments.gather(indices, lambda file, rows: self._files[file].tags.take(rows))

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray:
        return np.array(self._segments.gather(indices, lambda file, rows: self._files[file].lengths(rows, key)), int)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        def column(key: str) -> list[np.ndarray]:
            return self._segments.gather(indices, lambda file, rows: self._files[file].read(rows, key))

        return {key: column(key) for key in keys}


def _describe(streams: dict[str, Stream]) -> str:
    return " and ".join(f"{key!r} as {stream}" for key, stream in streams.items())
