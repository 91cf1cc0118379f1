"""Writes the files that HDFDataset reads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from collections.abc import Sequence as ListOf
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from returnn_tf.datasets.hdf_disk import writing_hdf
from returnn_tf.datasets.reading import checked_tag
from returnn_tf.datasets.streams import Stream
from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path

_BUFFER_BYTES, _BUFFER_SEQUENCES, _CHUNK_BYTES = 2**22, 2**16, 2**16


class HdfWriter:
    """A context manager that writes sequences as `task = "forward"` does. The file appears when the block ends well.

    `shape` is that of one sequence, with None for each dynamic axis. Without it, the first axis is taken for time,
    unless the array is a scalar or one float vector of size `dim`.
    `extra_streams` gives the sizes and label names of extra keys. `fixed_width_tags` is the format of hdf_dump.py.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        dim: int | None,
        labels: ListOf[str] | None = None,
        shape: tuple[int | None, ...] | None = None,
        extra_streams: Mapping[str, Stream] | None = None,
        fixed_width_tags: bool = False,
    ) -> None:
        self._path, self._dim, self._labels, self._shape = Path(path), dim, labels, shape
        self._extra_streams, self._fixed_width_tags = extra_streams or {}, fixed_width_tags
        self._tags: list[str] = []
        self._buffers: dict[str, list[np.ndarray]] = {}
        self._buffered_bytes = self._tag_bytes = 0

    def __enter__(self) -> HdfWriter:
        with ExitStack() as stack:
            scratch = stack.enter_context(atomic_path(self._path))
            self._file, self._check_disk = stack.enter_context(writing_hdf(scratch, is_new=True))
            stack.push(self._finish)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._stack.__exit__(*failure)

    def add(self, tag: str, array: np.ndarray | None, extra: Mapping[str, np.ndarray] | None = None) -> None:
        """Without an array, the file gets only the extra streams."""
        frames, sizes = (None, None) if array is None else self._as_frames(np.asarray(array))
        extra = {**(extra or {}), **({} if sizes is None else {"sizes": sizes})}
        row = {} if frames is None else {"inputs": frames}
        row |= {f"targets/data/{key}": self._extra_frames(key, extra[key]) for key in sorted(extra)}
        if not self._buffers:
            self._buffers = {entry: [] for entry in row}
            self._frame_shapes = {entry: value.shape[1:] for entry, value in row.items()}
        if (shapes := {entry: value.shape[1:] for entry, value in row.items()}) != self._frame_shapes:
            found = f"its frames have the shapes {shapes}, and the first sequence's {self._frame_shapes}"
            raise UserError(f"Cannot add {tag} to {self._path}: {found}.")
        self._tags.append(checked_tag(tag))
        for entry, value in row.items():
            self._buffers[entry].append(value.copy())
            self._buffered_bytes += value.nbytes
        if self._buffered_bytes > _BUFFER_BYTES or len(self._tags) >= _BUFFER_SEQUENCES:
            self._flush()

    def _extra_frames(self, key: str, array: np.ndarray) -> np.ndarray:
        stream = self._extra_streams.get(key)
        return np.asarray(array)[None] if stream and not stream.dynamic_axes else np.atleast_1d(array)

    def _as_frames(self, array: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The array with one leading axis, and the sizes of the axes that were flattened into that."""
        shape = self._shape
        if shape is None:
            one_vector = array.dtype.kind == "f" and array.shape == (self._dim,) and self._dim != 1
            shape = array.shape if one_vector or not array.ndim else (None, *array.shape[1:])
            if array.ndim > 2 or (array.ndim == 2 and array.shape[1] != self._dim):
                shape = (None,) * (array.ndim - 1) + (self._dim if array.shape[-1] == self._dim else None,)
        dynamic = [axis for axis, size in enumerate(shape) if size is None]
        if not dynamic:
            return array[None], None
        if dynamic == [0]:
            return array, None
        array = np.moveaxis(array, dynamic, range(len(dynamic)))
        sizes = array.shape[: len(dynamic)]
        frames = array.reshape(int(np.prod(sizes)), *array.shape[len(dynamic) :])
        return frames, np.array(sizes, np.int32) if len(sizes) > 1 else None

    def _flush(self, last: bool = False) -> None:
        spare_column = not self._fixed_width_tags and not any(entry != "inputs" for entry in self._buffers)
        lengths = np.zeros((len(self._tags), max(len(self._buffers), 1) + spare_column), np.int32)
        for column, (entry, arrays) in enumerate(self._buffers.items()):
            if arrays:
                lengths[:, column] = [len(array) for array in arrays]
                self._append(entry, np.concatenate(arrays), last)
                arrays.clear()
        self._append("seqLengths", lengths, last)
        self._tag_bytes = max([self._tag_bytes, *(len(tag.encode()) for tag in self._tags)])
        self._append("seqTags", np.array(self._tags, object), last)
        self._tags, self._buffered_bytes = [], 0
        self._check_disk()

    def _append(self, entry: str, values: np.ndarray, last: bool) -> None:
        dtype = h5py.string_dtype() if values.dtype.kind in "OU" else values.dtype
        values = values.astype(dtype, copy=False)
        if entry in self._file:
            stored = self._file[entry]
            stored.resize(len(stored) + len(values), axis=0)
            stored[len(stored) - len(values) :] = values
        elif last:
            self._file.create_dataset(entry, data=values, dtype=dtype)
        else:
            frame = values.shape[1:]
            rows = max(_CHUNK_BYTES // (dtype.itemsize * max(int(np.prod(frame)), 1)), 1)
            self._file.create_dataset(entry, data=values, dtype=dtype, maxshape=(None, *frame), chunks=(rows, *frame))

    def _finish(self, failure: type[BaseException] | None, *_: Any) -> None:
        if failure:
            return
        self._flush(last=True)
        file, dim = self._file, self._dim or 1
        if not self._buffers:
            file.create_dataset("inputs", shape=(0, dim), dtype="float32")
        counts = {"numSeqs": len(file["seqTags"]), "numTimesteps": len(file.get("inputs", ()))}
        file.attrs.update(inputPattSize=dim, numLabels=dim, numDims=1, **counts)
        file["labels"] = _names(self._labels or [])
        for key, array in file.get("targets/data", {}).items():
            stream = self._extra_streams.get(key)
            size = array.shape[-1] if array.ndim > 1 else stream.dim if stream else None
            file.require_group("targets/size").attrs[key] = [size or 1, array.ndim]
            file[f"targets/labels/{key}"] = _names(stream.vocab.labels if stream and stream.vocab else ["dummy-label"])
        if self._fixed_width_tags:
            file.move("seqTags", "variable")
            fixed = file.create_dataset("seqTags", shape=(counts["numSeqs"],), dtype=f"S{self._tag_bytes + 1}")
            for start in range(0, len(fixed), _BUFFER_SEQUENCES):
                block = slice(start, start + _BUFFER_SEQUENCES)
                fixed[block] = file["variable"][block].astype(fixed.dtype)
            del file["variable"]


def _names(labels: ListOf[str]) -> np.ndarray:
    return np.array([label.encode() for label in labels], dtype="S")
