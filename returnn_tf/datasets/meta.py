"""MetaDataset: the streams of several datasets, joined by tag."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.base import WHOLE, Dataset, Shard
from returnn_tf.datasets.lengths import LengthFile
from returnn_tf.datasets.parts import check_dims, open_part, part_stream
from returnn_tf.datasets.reading import (
    FileName,
    checked_strings,
    existing_file,
    is_pickle,
    read_entries,
    read_strings,
    read_value,
)
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.datasets.strings import StringTable, in_blocks
from returnn_tf.errors import UserError, suggest
from returnn_tf.log import log


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MetaDataset(Dataset):
    """`data_map` says for each key from which of `datasets` it comes, and under which key."""

    datasets: dict[str, Any]
    data_map: dict[str, tuple[str, str] | list[str]]
    seq_list_file: FileName | dict[str, FileName] | None = None
    seq_order_control_dataset: str | None = None
    seq_lens_file: FileName | None = None
    data_dims: dict[str, Any] | None = None

    without_effect: ClassVar[tuple[str, ...]] = ("data_dtypes",)

    @cached_property
    def _parts(self) -> dict[str, Dataset]:
        return {name: open_part(self, name, spec) for name, spec in self.datasets.items()}

    @cached_property
    def _lead(self) -> str:
        """The dataset that gives the tags."""
        name = self.seq_order_control_dataset or self.data_map[self.input_key][0]
        if name not in self._parts:
            message = f"There is no dataset {name!r}. {suggest(name, self._parts)}"
            raise UserError(message, option="seq_order_control_dataset")
        return name

    @property
    def input_key(self) -> str:
        return "data" if "data" in self.data_map else next(iter(self.data_map))

    @cached_property
    def streams(self) -> dict[str, Stream]:
        streams = {key: part_stream(self._parts, source) for key, source in self.data_map.items()}
        if streams:
            check_dims(self.data_dims, streams)
            self._warn_of_overruled_options(self._parts[self._lead])
        return streams

    def _warn_of_overruled_options(self, lead: Dataset) -> None:
        overruled, ruler = (self, lead) if self.seq_order_control_dataset else (lead, self)
        if options := overruled.order_options():
            cause = f"{ruler.name} chooses the sequences (see seq_order_control_dataset)"
            log.warning(f"Warning: the dataset {overruled.name} sets {', '.join(options)} to no effect, as {cause}.")

    def with_default_ordering(self, ordering: str) -> Dataset:
        return self if self.seq_order_control_dataset else super().with_default_ordering(ordering)

    @cached_property
    def _tag_lists(self) -> dict[str, StringTable]:
        """The tags that `seq_list_file` gives for each dataset."""
        source = self.seq_list_file
        assert source
        if isinstance(source, dict):
            lists = {name: StringTable(read_strings(existing_file(file))) for name, file in source.items()}
        else:
            source = existing_file(source)
            if not is_pickle(source):
                return dict.fromkeys(self._parts, StringTable(read_entries(source)))
            if not isinstance(value := read_value(source), dict):
                return dict.fromkeys(self._parts, StringTable(checked_strings(value, source)))
            lists = {name: StringTable(checked_strings(tags, source)) for name, tags in value.items()}
        if missing := {self._lead, *(name for name, _ in self.data_map.values())} - lists.keys():
            raise UserError(f"{source} has no tags for the dataset {min(missing)!r}.")
        counts = {name: len(tags) for name, tags in lists.items()}
        if len(set(counts.values())) > 1:
            raise UserError(f"{source} must have as many tags for each dataset, but has {counts}.")
        return lists

    def __len__(self) -> int:
        return len(self._tag_lists[self._lead] if self.seq_list_file else self._parts[self._lead])

    def tags(self, indices: np.ndarray) -> list[str]:
        if self.seq_list_file:
            return self._tag_lists[self._lead].take(indices)
        return self._parts[self._lead].tags(indices)

    def _rows(self, name: str, indices: np.ndarray) -> np.ndarray:
        """Where these sequences lie in one of the datasets."""
        if self.seq_list_file:
            return self._parts[name].find(self._tag_lists[name].take(indices))
        return indices if name == self._lead else self._parts[name].find(self.tags(indices))

    def order(self, epoch: int, shard: Shard = WHOLE) -> np.ndarray:
        if not self.seq_order_control_dataset:
            return super().order(epoch, shard)
        lead = self._parts[self._lead]
        order = lead.order(epoch, shard)
        if self.seq_list_file and len(order):
            return np.concatenate([self.find(lead.tags(block)) for block in in_blocks(order)])
        return order

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray | None:
        name, inner_key = self.data_map[key]
        return self._parts[name].lengths(self._rows(name, indices), inner_key)

    @cached_property
    def _listed_lengths(self) -> LengthFile | None:
        return LengthFile(self.seq_lens_file, self.input_key) if self.seq_lens_file else None

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        if listed := self._listed_lengths:
            return np.array([listed.length(tag) for tag in self.tags(indices)])
        name, inner_key = self.data_map[self.input_key]
        if inner_key == self._parts[name].input_key:
            return self._parts[name].sort_lengths(self._rows(name, indices))
        return super().sort_lengths(indices)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        sources = {key: self.data_map[key] for key in keys}
        inner = {}
        for name in dict.fromkeys(name for name, _ in sources.values()):
            inner_keys = dict.fromkeys(key for source, key in sources.values() if source == name)
            inner[name] = self._parts[name].read(self._rows(name, indices), inner_keys, epoch)
        return {key: inner[name][inner_key] for key, (name, inner_key) in sources.items()}
