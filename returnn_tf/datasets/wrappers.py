"""Datasets that pass on the sequences of another: read in parallel, or changed by a function of the config."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.base import WHOLE, Dataset, Shard
from returnn_tf.datasets.parts import open_inner
from returnn_tf.datasets.reading import blocks, checked_tag
from returnn_tf.datasets.streams import Columns, Sequence, Stream
from returnn_tf.errors import UserError, blame, user_code

_SEQUENCES_PER_WORKER = 16


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Wrapper(Dataset):
    """The inner dataset chooses the order. Options about order that stand on the wrapper are handed to it."""

    dataset: Any
    num_workers: int = 0

    @cached_property
    def inner(self) -> Dataset:
        inner, options = open_inner(self, self.dataset, self.name), self.order_options()
        for option, value in inner.order_options().items():
            if options.get(option, value) != value:
                raise UserError(f"The inner dataset sets {option} too, to another value. Remove one.", option=option)
        return dataclasses.replace(inner, **options) if options else inner

    def with_default_ordering(self, ordering: str) -> Dataset:
        if self.seq_ordering:
            return self
        return dataclasses.replace(self, dataset=self.inner.with_default_ordering(ordering))

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return self.inner.streams

    @property
    def input_key(self) -> str:
        return self.inner.input_key if self.streams.keys() == self.inner.streams.keys() else super().input_key

    @property
    def random_access(self) -> bool:
        return self.inner.random_access

    def __len__(self) -> int:
        return len(self.inner)

    def tags(self, indices: np.ndarray) -> list[str]:
        return self.inner.tags(indices)

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        return self.inner.sort_lengths(indices)

    def order(self, epoch: int, shard: Shard = WHOLE) -> np.ndarray:
        return self.inner.order(epoch, shard)

    def _in_parallel(self, function: Callable[[Any], list[Any]], items: Any) -> list[Any]:
        """Threads, as decoding audio and NumPy's work let go of the interpreter, and config code cannot be pickled."""
        if self.num_workers < 2 or len(items) < 3:
            return function(items)
        # One item goes first, so that what is loaded on first use is loaded once.
        share = math.ceil((len(items) - 1) / self.num_workers)
        first, rest = items[:1], [items[start : start + share] for start in range(1, len(items), share)]
        with ThreadPoolExecutor(self.num_workers) as pool:
            return function(first) + [item for part in pool.map(function, rest) for item in part]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MultiProcDataset(_Wrapper):
    """The same sequences in the same order, read by `num_workers` threads."""

    without_effect: ClassVar[tuple[str, ...]] = ("buffer_size", "sharding_method")

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray | None:
        return self.inner.lengths(indices, key)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        parts = self._in_parallel(lambda part: [self.inner.read(part, keys, epoch)], indices)
        return {key: [array for part in parts for array in part[key]] for key in keys}

    def epoch(self, number: int, keys: Collection[str] | None = None, shard: Shard = WHOLE) -> Iterator[Sequence]:
        return super().epoch(number, keys, shard) if self.random_access else self.inner.epoch(number, keys, shard)


class ArrayView:
    """One stream of one sequence, as `map_seq` sees it. The array is `raw_tensor`."""

    def __init__(self, stream: Stream, raw_tensor: Any = None) -> None:
        self.raw_tensor, self.dim, self.sparse = raw_tensor, stream.dim, stream.sparse
        self.shape, self.dtype, self.vocab = stream.shape, stream.dtype, stream.vocab

    def copy(self) -> ArrayView:
        return copy.copy(self)

    def copy_template(self) -> ArrayView:
        template = self.copy()
        template.raw_tensor = None
        return template


@dataclass
class SequenceView:
    """A sequence as `map_seq` sees it. `data` has its streams, and also seq_tag, seq_idx and complete_frac."""

    data: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __getitem__(self, key: str) -> Any:
        return self.data[key]

    def __contains__(self, key: str) -> bool:
        return key in self.data

    def copy_template(self) -> SequenceView:
        return SequenceView({key: value.copy_template() for key, value in self.data.items()})


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PostprocessingDataset(_Wrapper):
    """`map_seq` changes each sequence. `map_seq_stream` may also drop, split, join and reorder them."""

    map_seq: Callable[..., Any] | None = None
    map_seq_stream: Callable[..., Any] | None = None
    map_outputs: dict[str, dict[str, Any]] | None = None

    without_effect: ClassVar[tuple[str, ...]] = ("buf_size", "map_seq_stream_preserves_num_seqs")

    @cached_property
    def streams(self) -> dict[str, Stream]:
        if (self.map_seq is None) == (self.map_seq_stream is None):
            raise UserError("Give exactly one of map_seq and map_seq_stream.")
        streams = self.inner.streams
        if self.map_outputs is None:
            return streams
        with blame(option="map_outputs"):
            return {key: Stream.from_options(options) for key, options in self.map_outputs.items()}

    @property
    def random_access(self) -> bool:
        return self.map_seq is not None and self.inner.random_access

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        sequences = self._map_all(self.inner.sequences(indices, self.inner.streams, epoch), keys, epoch)
        return {key: [sequence.data[key] for sequence in sequences] for key in keys}

    def epoch(self, number: int, keys: Collection[str] | None = None, shard: Shard = WHOLE) -> Iterator[Sequence]:
        keys, sequences = self.streams if keys is None else keys, self.inner.epoch(number, shard=shard)
        if self.map_seq_stream:
            return self._map_stream(sequences, keys, number, shard[0])
        parts = blocks(sequences, _SEQUENCES_PER_WORKER * self.num_workers + 1)
        return (sequence for part in parts for sequence in self._map_all(part, keys, number))

    def _map_all(self, sequences: list[Sequence], keys: Collection[str], epoch: int) -> list[Sequence]:
        return self._in_parallel(lambda part: [self._map(sequence, keys, epoch) for sequence in part], sequences)

    def _map(self, sequence: Sequence, keys: Collection[str], epoch: int) -> Sequence:
        assert self.map_seq
        view, rng = self._view(sequence), self.inner.draws(epoch, sequence.index, 1)
        with user_code():
            result = self.map_seq(view, epoch=epoch, seq_idx=sequence.index, rng=rng)
        return self._from_view(result, sequence, keys)

    def _map_stream(
        self, inputs: Iterator[Sequence], keys: Collection[str], epoch: int, rank: int
    ) -> Iterator[Sequence]:
        latest, done = Sequence("", 0, {}), object()

        def views() -> Iterator[SequenceView]:
            nonlocal latest
            for latest in inputs:
                yield self._view(latest)

        assert self.map_seq_stream
        with user_code():
            results = iter(self.map_seq_stream(views(), epoch=epoch, rng=self.inner.draws(epoch, rank, 2)))
        for index in itertools.count():
            with user_code():
                result = next(results, done)
            if result is done:
                return
            yield self._from_view(result, dataclasses.replace(latest, index=index), keys)

    def _view(self, sequence: Sequence) -> SequenceView:
        # Copies, as the function may change them in place.
        data = {key: ArrayView(self.inner.streams[key], array.copy()) for key, array in sequence.data.items()}
        extras: dict[str, Any] = {"seq_tag": sequence.tag, "seq_idx": sequence.index}
        if sequence.progress:  # which is unknown under random access
            extras["complete_frac"] = sequence.progress
        for key, value in extras.items():
            data[key] = ArrayView(Stream.of_array(array := np.array(value)), array)
        return SequenceView(data)

    def _from_view(self, result: Any, origin: Sequence, keys: Collection[str]) -> Sequence:
        function = "map_seq" if self.map_seq else "map_seq_stream"
        if not isinstance(getattr(result, "data", None), dict):
            raise UserError(f"{function} must give sequences like those that it gets, but gave {result!r:.60}.")
        arrays = {key: getattr(value, "raw_tensor", None) for key, value in result.data.items()}
        tag = origin.tag if arrays.get("seq_tag") is None else checked_tag(str(arrays["seq_tag"]))
        with blame(option="map_outputs"):
            data = {
                key: self.streams[key].conformed(arrays.get(key), f"{key!r} of {tag} from {function}") for key in keys
            }
        return Sequence(tag, origin.index, data, origin.progress)
