"""StaticDataset: arrays that the config holds."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.streams import Columns, Stream, dtype_name
from returnn_tf.errors import UserError


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class StaticDataset(Dataset):
    """`data` has a dict of arrays for each sequence. `output_dim` gives (dim, rank) by key."""

    data: list[Any] | tuple[Any, ...]
    target_list: list[str] | None = None
    input_dim: int | None = None
    output_dim: int | dict[str, int | tuple[int | None, int] | list[int | None]] | None = None

    @cached_property
    def streams(self) -> dict[str, Stream]:
        if not self.data:
            raise UserError("The list of sequences is empty.", option="data")
        for number, row in enumerate(self.data):
            if not isinstance(row, dict):
                raise UserError(f"seq-{number} must be a dict from key to array.", option="data")
            if row.keys() != self.data[0].keys():
                raise UserError(f"seq-{number} has the keys {[*row]}, and seq-0 {[*self.data[0]]}.", option="data")
        return {key: self._stream(key) for key in sorted(self.data[0])}

    def _stream(self, key: str) -> Stream:
        dims = self.output_dim if isinstance(self.output_dim, dict) else {"classes": self.output_dim}
        declared = dims.get(key, self.input_dim if key == "data" else None)
        dim = declared[0] if isinstance(declared, (tuple, list)) else declared
        first = np.asarray(self.data[0][key])
        shapes = {np.shape(row[key]) for row in self.data}
        if any(len(shape) != first.ndim for shape in shapes):
            number = next(n for n, row in enumerate(self.data) if np.ndim(row[key]) != first.ndim)
            found = f"the shape {np.shape(self.data[number][key])} in seq-{number}, and {first.shape} in seq-0"
            raise UserError(f"{key!r} has {found}. All must have as many axes.", option="data")
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes, strict=True)]
        sparse = first.dtype.kind in "iu" and (first.ndim <= 1 or dim not in (None, shape[-1]))
        one_vector = not sparse and shape == [dim] and dim not in (None, 1)
        if shape and not one_vector:
            shape[0] = None
        if not sparse:
            dim = shape[-1] if shape else None
        return Stream(dim, sparse, tuple(shape), dtype_name(first.dtype))

    @property
    def input_key(self) -> str:
        inputs = [key for key in self.streams if key not in (self.target_list or self.streams)]
        return inputs[0] if inputs and "data" not in inputs else super().input_key

    def __len__(self) -> int:
        return len(self.data)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        rows = [self.data[index] for index in indices.tolist()]
        return {key: [np.asarray(row[key]) for row in rows] for key in keys}
