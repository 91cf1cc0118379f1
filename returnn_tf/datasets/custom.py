"""Datasets that users write."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.reading import checked_tag
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.errors import UserError, blame, user_code


class MapDatasetBase(ABC):
    """The base class for a dataset of one's own. `data_types` is like `extern_data`.

    Without it, the types are taken from the first sequence, whose arrays must then start with their time axis.
    """

    data_types: Mapping[str, Mapping[str, Any]] | None = None

    def __init__(self, data_types: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.data_types = data_types

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, seq_idx: int) -> Mapping[str, Any]:
        """An array for each key."""

    def get_seq_tag(self, seq_idx: int) -> str:
        return f"seq-{seq_idx}"

    def get_seq_len(self, seq_idx: int) -> int | None:
        """The length to sort by. None means that the sequence is read to find it."""
        return None

    def get_seq_order(self, epoch: int) -> Collection[int] | None:
        """The sequences of a full epoch, to which `seq_ordering` is then applied. None means all."""
        return None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MapDatasetWrapper(Dataset):
    """Gives a MapDatasetBase, or a function that returns one, the options of a dataset."""

    map_dataset: Any

    @cached_property
    def _source(self) -> MapDatasetBase:
        with user_code():
            source = self.map_dataset() if callable(self.map_dataset) else self.map_dataset
        if not isinstance(source, MapDatasetBase):
            raise UserError(f"This must be an instance of MapDatasetBase, not {source!r:.60}.", option="map_dataset")
        return source

    @cached_property
    def streams(self) -> dict[str, Stream]:
        if self._source.data_types:
            with blame(option="map_dataset"):
                return {key: Stream.from_options(options) for key, options in self._source.data_types.items()}
        return {key: Stream.of_array(np.asarray(array)) for key, array in self._item(0).items()}

    def _item(self, index: int) -> Mapping[str, Any]:
        source = self._source
        with user_code():
            item = source[index]
        if not isinstance(item, Mapping):
            raise UserError(f"{type(source).__name__}[{index}] must be a dict from key to array, not {item!r:.60}.")
        return item

    def __len__(self) -> int:
        with user_code():
            return len(self._source)

    def tags(self, indices: np.ndarray) -> list[str]:
        with user_code():
            tags = [str(self._source.get_seq_tag(index)) for index in indices.tolist()]
        return [checked_tag(tag) for tag in tags]

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        with user_code():
            lengths = [self._source.get_seq_len(index) for index in indices.tolist()]
        return super().sort_lengths(indices) if None in lengths else np.array(lengths)

    def candidates(self, epoch: int) -> np.ndarray:
        with user_code():
            order = self._source.get_seq_order(epoch)
            return super().candidates(epoch) if order is None else np.fromiter(order, int)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        items, name = [(index, self._item(index)) for index in indices.tolist()], type(self._source).__name__
        return {
            key: [self.streams[key].conformed(item.get(key), f"{key!r} of {name}[{index}]") for index, item in items]
            for key in keys
        }
