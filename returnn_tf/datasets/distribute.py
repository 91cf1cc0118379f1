"""DistributeFilesDataset: each sub-epoch opens only its share of many files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.base import WHOLE, Dataset, Shard
from returnn_tf.datasets.ordering import Ordering, full_epoch, random_state
from returnn_tf.datasets.parts import open_inner
from returnn_tf.datasets.reading import existing_file, read_entries, read_value
from returnn_tf.datasets.streams import Columns, Sequence, Stream
from returnn_tf.errors import UserError, blame, user_code

_SEQUENCE_OPTIONS = (
    "repeat_epoch",
    "seq_list_filter_file",
    "unique_seq_tags",
    "seq_order_seq_lens_file",
    "epoch_wise_filter",
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DistributeFilesDataset(Dataset):
    """`seq_ordering` and `partition_epoch` apply to `files`, whose items may be nested lists and dicts of names."""

    files: list[Any] | tuple[Any, ...] | str | os.PathLike[str] | Callable[[], Any]
    get_sub_epoch_dataset: Callable[[list[Any]], Any]
    distrib_shard_files: bool = False

    without_effect: ClassVar[tuple[str, ...]] = (
        "use_worker_proc",
        "preload_next_n_sub_epochs",
        "buffer_size",
        "sharding_fix",
    )

    def with_default_ordering(self, ordering: str) -> Dataset:
        """A default is about sequences, and files have no length to sort by."""
        return super().with_default_ordering("default" if ordering.startswith(("default", "sorted")) else "random")

    @cached_property
    def _items(self) -> list[Any]:
        with user_code():
            files = self.files() if callable(self.files) else self.files
        if isinstance(files, (str, os.PathLike)):
            path = existing_file(files)
            files = list(read_entries(path)) if path.name.endswith((".txt", ".txt.gz")) else read_value(path)
        if not isinstance(files, (list, tuple)) or len(files) < (self.partition_epoch or 1):
            raise UserError(f"This must be a list with a file for each of the {self.partition_epoch or 1} sub-epochs.")
        return list(files)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.array([max(_size(item), 1) for item in self._items])

    def _open(self, items: list[Any]) -> Dataset:
        with user_code():
            spec = self.get_sub_epoch_dataset(items)
        return open_inner(self, spec, self.name)

    @cached_property
    def _sample(self) -> Dataset:
        for option in self.order_options().keys() & _SEQUENCE_OPTIONS:
            raise UserError(f"Give {option} to the dataset that get_sub_epoch_dataset returns.", option=option)
        with blame(option="files"):
            items = self._items
        return self._open(items[:1])

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return self._sample.streams

    @property
    def input_key(self) -> str:
        return self._sample.input_key

    @property
    def random_access(self) -> bool:
        return False

    def __len__(self) -> int:
        """This opens every file."""
        return sum(len(self._open([item])) for item in self._items)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        raise AssertionError("there is no random access")

    def epoch(self, number: int, keys: Collection[str] | None = None, shard: Shard = WHOLE) -> Iterator[Sequence]:
        rank, ranks = (self._reader if shard == WHOLE else shard) if self.distrib_shard_files else WHOLE
        dealer = self.seeded_for(WHOLE) if self.distrib_shard_files else self  # shares need one order on all ranks
        parts = self.partition_epoch or 1
        if len(self._items) < parts * ranks:
            raise UserError(f"{len(self._items)} files are too few for {parts} sub-epochs on each of {ranks} ranks.")
        ordering = Ordering.parse(self.seq_ordering or "default")
        rng = random_state(dealer.seed(full_epoch(number, parts * ordering.hold)))
        order = ordering.permutation(len(self._items), lambda: self._sizes, rng)
        shares = np.split(order, even_cuts(self._sizes[order], parts * ranks))
        dataset = self._open([self._items[index] for index in shares[(number - 1) % parts * ranks + rank]])
        for key, stream in self.streams.items():
            if key not in dataset.streams or not stream.is_like(dataset.streams[key]):
                raise UserError(f"The files of epoch {number} do not have {key!r} as {stream}, as the first file does.")
        if dataset.random_seed_offset is None and self.random_seed_offset:
            dataset = dataclasses.replace(dataset, random_seed_offset=self.random_seed_offset)
        return dataset.epoch(number, keys, WHOLE if self.distrib_shard_files else shard)


def _size(item: Any) -> int:
    if isinstance(item, (list, tuple, dict)):
        return sum(map(_size, item.values() if isinstance(item, dict) else item))
    return existing_file(item).stat().st_size if isinstance(item, (str, os.PathLike)) else 0


def even_cuts(sizes: np.ndarray, count: int) -> list[int]:
    """Where to cut the items into `count` runs of about equal size, none of them empty."""
    middles, cuts = np.cumsum(sizes) - sizes / 2, [0]
    for number in range(1, count):
        ideal = int(np.searchsorted(middles, sizes.sum() * number / count))
        cuts.append(min(max(ideal, cuts[-1] + 1), len(sizes) - (count - number)))
    return cuts[1:]
