"""The base of all datasets. A subclass says what the sequences are; their order is settled here, once."""

from __future__ import annotations

import dataclasses
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.batching import Chunking, PerKey, parse_chunking
from returnn_tf.datasets.lengths import LengthFile
from returnn_tf.datasets.ordering import Ordering, full_epoch, random_state, shortest_with_mean, sub_epoch
from returnn_tf.datasets.reading import FileName, existing_file, read_strings
from returnn_tf.datasets.streams import Columns, Sequence, Stream
from returnn_tf.datasets.strings import TagIndex, in_blocks
from returnn_tf.errors import UserError, blame
from returnn_tf.options import check_options

Shard = tuple[int, int]
"""(rank, number of ranks)"""

WHOLE: Shard = (0, 1)
# Option -> a value that, like None, changes nothing.
_ORDER_OPTIONS: dict[str, Any] = {
    "seq_ordering": "default",
    "fixed_random_seed": None,
    "random_seed_offset": 0,
    "partition_epoch": 1,
    "repeat_epoch": 1,
    "seq_list_filter_file": "",
    "unique_seq_tags": False,
    "seq_order_seq_lens_file": "",
    "epoch_wise_filter": {},
}
_BYTES_PER_READ, _FEWEST_PER_READ, _MOST_PER_READ = 2**23, 16, 1024
_SEEDS_PER_RANK = 1_000_003  # more than any run has epochs


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Dataset(ABC):
    """An immutable source of sequences with random access. The fields are the options that all datasets share."""

    name: str = "data"
    seq_ordering: str | None = None
    fixed_random_seed: int | None = None
    random_seed_offset: int | None = None
    partition_epoch: int | None = None
    repeat_epoch: int | None = None
    seq_list_filter_file: FileName | None = None
    unique_seq_tags: bool = False
    seq_order_seq_lens_file: FileName | None = None
    epoch_wise_filter: dict[Any, Any] | None = None
    chunking: Chunking | None = None
    min_chunk_size: PerKey | None = None
    _reader: Shard = WHOLE  # the rank whose own seeds these are

    unsupported: ClassVar[tuple[str, ...]] = ()
    without_effect: ClassVar[tuple[str, ...]] = ()
    filter_options: ClassVar[dict[str, Any]] = {"max_mean_len": float | None, "use_new_filter": bool}

    def __post_init__(self) -> None:
        Ordering.parse(self.seq_ordering or "default")
        for option in ("partition_epoch", "repeat_epoch"):
            if (getattr(self, option) or 0) < 0:
                raise UserError(f"{option} must be 1 or more.", option=option)
        for option in ("seq_list_filter_file", "seq_order_seq_lens_file"):
            if name := getattr(self, option):
                with blame(option=option):
                    existing_file(name)
        with blame(option="chunking"):
            parse_chunking(self.chunking)
        with blame(option="epoch_wise_filter"):
            self._filters(1)

    # What a subclass says.

    @cached_property
    @abstractmethod
    def streams(self) -> dict[str, Stream]: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        """The data of some sequences. Only data that is drawn at random depends on the epoch."""

    def tags(self, indices: np.ndarray) -> list[str]:
        return [f"seq-{index}" for index in indices.tolist()]

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray | None:
        """The size of each array's first axis, if that is known without making the arrays."""
        return None

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        """What "length" means to `seq_ordering`."""
        key = self.input_key if self.input_key in self.streams else min(self.streams)
        if (known := self.lengths(indices, key)) is not None:
            return known
        arrays = (array for part in in_blocks(indices, 64) for array in self.read(part, [key], 1)[key])
        return np.fromiter((len(array) if array.ndim else 1 for array in arrays), np.int64)

    def candidates(self, epoch: int) -> np.ndarray:
        """The sequences of a full epoch, before `seq_ordering`."""
        return np.arange(len(self))

    @property
    def input_key(self) -> str:
        """The stream that is not a target. A dataset may lack it."""
        return "data" if "data" in self.streams else min(self.streams)

    @property
    def random_access(self) -> bool:
        """False if the sequences exist only as an epoch goes by."""
        return True

    def with_default_ordering(self, ordering: str) -> Dataset:
        return dataclasses.replace(self, seq_ordering=self.seq_ordering or ordering)

    # What follows from that.

    def __bool__(self) -> bool:
        """Without this, `if dataset` would read the corpus to count it."""
        return True

    def epoch(self, number: int, keys: Collection[str] | None = None, shard: Shard = WHOLE) -> Iterator[Sequence]:
        """The sequences of an epoch, counted from 1, in order. They hold `keys`, or else all streams."""
        if not len(self):
            raise UserError(f"The dataset {self.name} has no sequences. Are its files empty?")
        order = self.order(number, shard)
        start, count = 0, _FEWEST_PER_READ
        while start < len(order):
            block = self.sequences(order[start : start + count], self.streams if keys is None else keys, number)
            typical_bytes = sum(array.nbytes for array in block[-1].data.values()) + 1
            count = max(min(2 * count, _BYTES_PER_READ // typical_bytes, _MOST_PER_READ), _FEWEST_PER_READ)
            for sequence in block:
                start += 1
                sequence.progress = start / len(order)
                yield sequence

    def sequences(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> list[Sequence]:
        sequences = list(map(Sequence, self.tags(indices), indices.tolist(), [{} for _ in range(len(indices))]))
        for key, column in self.read(indices, keys, epoch).items():
            for sequence, array in zip(sequences, column, strict=True):
                sequence.data[key] = array
        return sequences

    def order(self, epoch: int, shard: Shard = WHOLE) -> np.ndarray:
        """The indices of an epoch's sequences: a pure function of the options, the epoch and the shard."""
        parts = self.partition_epoch or 1
        ordering, whole = Ordering.parse(self.seq_ordering or "default"), full_epoch(epoch, parts)
        order = self.candidates(whole)
        rng = random_state(self.seed(full_epoch(whole, ordering.hold)))
        order = order[ordering.permutation(len(order), lambda: self._ordering_lengths(order), rng)]
        if self.unique_seq_tags:
            hashes = self._map_tags(hash, order, np.int64)
            order = order[np.sort(np.unique(hashes, return_index=True)[1])]
        order = np.tile(sub_epoch(order, epoch, parts), self.repeat_epoch or 1)
        if self.seq_list_filter_file:
            order = order[self._listed[order]]
        for options in self._filters(epoch):
            order = self.filtered(order, options)
        return order[shard[0] :: shard[1]]

    def seed(self, epoch: int) -> int:
        if self.fixed_random_seed is not None:
            return self.fixed_random_seed
        return epoch + (self.random_seed_offset or 0) + self._reader[0] * _SEEDS_PER_RANK

    def seeded_for(self, reader: Shard) -> Dataset:
        """With seeds that no other rank has, also for the datasets inside it."""
        return self if reader == self._reader else dataclasses.replace(self, _reader=reader)

    def seeded_like(self, outer: Dataset) -> Dataset:
        return self.seeded_for(outer._reader)

    def draws(self, epoch: int, *where: int) -> np.random.RandomState:
        """Random numbers for the data itself. They do not depend on what else was read before."""
        return random_state(self.seed(epoch), *where)

    def order_options(self) -> dict[str, Any]:
        """The options that are set, of those that choose and order sequences."""
        values = {option: getattr(self, option) for option in _ORDER_OPTIONS}
        return {option: value for option, value in values.items() if value not in (None, _ORDER_OPTIONS[option])}

    def filtered(self, order: np.ndarray, options: dict[str, Any]) -> np.ndarray:
        """Applies one entry of `epoch_wise_filter`."""
        if not options.get("max_mean_len"):
            return order
        return order[shortest_with_mean(self._ordering_lengths(order), options["max_mean_len"])]

    def find(self, tags: list[str]) -> np.ndarray:
        """The index of the sequence with each tag."""
        return self._tag_index.find(tags)

    def no_tag_is_listed(self, path: object, example: str) -> UserError:
        return UserError(f"No line of {path} is a tag of the dataset {self.name}, such as {example!r}.")

    @cached_property
    def _tag_index(self) -> TagIndex:
        return TagIndex(len(self), self.tags, f"The dataset {self.name}")

    @cached_property
    def _listed(self) -> np.ndarray:
        """A mask of the sequences that `seq_list_filter_file` names."""
        path = existing_file(self.seq_list_filter_file or "")
        mask = self._map_tags(set(read_strings(path)).__contains__, np.arange(len(self)), bool)
        if len(mask) and not mask.any():
            raise self.no_tag_is_listed(path, self.tags(np.arange(1))[0])
        return mask

    def _filters(self, epoch: int) -> list[dict[str, Any]]:
        active = []
        for span, options in (self.epoch_wise_filter or {}).items():
            if span == "use_new_filter":
                continue
            if not (isinstance(span, tuple) and len(span) == 2 and isinstance(options, dict)):
                raise UserError('An entry must look like (FIRST_EPOCH, LAST_EPOCH): {"max_mean_len": 100}.')
            checked = check_options(options, self.filter_options)
            first, last = span
            if (first or 1) <= epoch and (last in (None, -1) or epoch <= last):
                active.append(checked)
        return active

    def _ordering_lengths(self, indices: np.ndarray) -> np.ndarray:
        """Each length is found only once, as that may mean reading the sequence."""
        known = self._known_lengths
        missing = np.zeros(len(known), bool)
        missing[indices] = True
        for block in in_blocks(np.flatnonzero(missing & (known < 0))):
            known[block] = self.sort_lengths(block)
        return known[indices]

    @cached_property
    def _known_lengths(self) -> np.ndarray:
        if not self.seq_order_seq_lens_file:
            return np.full(len(self), -1, np.int32)
        return self._map_tags(LengthFile(self.seq_order_seq_lens_file).length, np.arange(len(self)), np.int32)

    def _map_tags(self, function: Callable[[str], Any], indices: np.ndarray, dtype: Any) -> np.ndarray:
        tags = itertools.chain.from_iterable(map(self.tags, in_blocks(indices)))
        return np.fromiter(map(function, tags), dtype, len(indices))
