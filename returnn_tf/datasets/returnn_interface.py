"""Reading and writing datasets with RETURNN's calls, which Sisyphus jobs make in their own process."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from collections.abc import Sequence as ListOf
from typing import Any

import numpy as np

from returnn_tf import compat
from returnn_tf.config import Config
from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.hdf_writer import HdfWriter
from returnn_tf.datasets.registry import open_dataset
from returnn_tf.datasets.streams import Sequence
from returnn_tf.errors import UserError


class SimpleHDFWriter:
    """`ndim` counts the axes of one sequence: 1 for labels, 2 for features. The file appears at `close`."""

    def __init__(
        self,
        filename: str | os.PathLike[str],
        dim: int | None,
        labels: ListOf[str] | None = None,
        ndim: int | None = None,
    ) -> None:
        self._ndim = (1 if dim is None else 2) if ndim is None else ndim
        self._dim = dim
        self._writer = HdfWriter(filename, dim=dim, labels=labels).__enter__()

    def insert_batch(
        self,
        inputs: np.ndarray,
        seq_len: ListOf[int] | Mapping[int, ListOf[int]],
        seq_tag: ListOf[str | bytes],
        extra: Mapping[str, np.ndarray] | None = None,
    ) -> None:
        """`inputs` is a padded batch. `seq_len` has the lengths of its first axis after the batch, or of several."""
        inputs = np.asarray(inputs)
        lengths = seq_len if isinstance(seq_len, Mapping) else {0: seq_len}
        counts = {len(inputs), len(seq_tag), *map(len, lengths.values())}
        if inputs.ndim != self._ndim + 1 or len(counts) > 1:
            raise UserError(
                f"With ndim={self._ndim}, a batch has {self._ndim + 1} axes, and a length and a tag for each row. "
                f"This one has the shape {inputs.shape}, the lengths {seq_len} and {len(seq_tag)} tags."
            )
        for axis, sizes in lengths.items():
            if not all(0 <= size <= inputs.shape[axis + 1] for size in sizes):
                raise UserError(f"The lengths {list(sizes)} do not fit a batch of the shape {inputs.shape}.")
        for row, tag in enumerate(seq_tag):
            real = tuple(slice(lengths[axis][row] if axis in lengths else None) for axis in range(self._ndim))
            others = {key: np.asarray(arrays[row]) for key, arrays in (extra or {}).items()}
            self._writer.add(tag.decode() if isinstance(tag, bytes) else tag, inputs[row][real], others)

    def close(self) -> None:
        self._writer.__exit__(None, None, None)


class SequenceReader:
    """Gives the sequences of an epoch by their number. They are read in order, and `load_seqs` drops earlier ones."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.init_seq_order()

    def init_seq_order(self, epoch: int | None = None) -> None:
        self._remaining: Iterator[tuple[int, Sequence]] = enumerate(self._dataset.epoch(epoch or 1))
        self._loaded: dict[int, Sequence] = {}
        self._count = 0

    def is_less_than_num_seqs(self, number: int) -> bool:
        while self._count <= number and (found := next(self._remaining, None)):
            self._loaded[found[0]] = found[1]
            self._count += 1
        return number < self._count

    def load_seqs(self, start: int, end: int) -> None:
        self._loaded = {number: sequence for number, sequence in self._loaded.items() if number >= start}

    def get_tag(self, number: int) -> str:
        return self._sequence(number).tag

    def get_data_keys(self) -> list[str]:
        return list(self._dataset.streams)

    def get_data(self, number: int, key: str) -> np.ndarray:
        return self._sequence(number).data[key]

    def get_seq_length(self, number: int) -> dict[str, int]:
        return {key: len(array) if array.ndim else 1 for key, array in self._sequence(number).data.items()}

    def _sequence(self, number: int) -> Sequence:
        if not self.is_less_than_num_seqs(number):
            raise UserError(f"The epoch has {self._count} sequences, so none has the number {number}.")
        if number not in self._loaded:
            raise UserError(f"The sequence {number} was dropped by load_seqs. Call init_seq_order to start again.")
        return self._loaded[number]


def init_dataset(spec: Any) -> SequenceReader:
    return SequenceReader(open_dataset(spec, name="dataset", config=compat.active_config() or Config()))
