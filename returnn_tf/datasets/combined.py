"""Datasets that put the sequences of others one after another, or join them in time."""

from __future__ import annotations

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.joining import Segments
from returnn_tf.datasets.lengths import LengthFile
from returnn_tf.datasets.parts import check_dims, open_part, part_stream
from returnn_tf.datasets.reading import FileName, existing_file, read_entries
from returnn_tf.datasets.streams import Columns, Stream, numpy_dtype
from returnn_tf.datasets.strings import StringTable
from returnn_tf.errors import UserError, blame, suggest


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Chain(Dataset):
    """Each part chooses and orders its own sequences. The options of the whole then apply to all of them."""

    @cached_property
    @abstractmethod
    def _parts(self) -> list[tuple[Dataset, dict[str, str]]]:
        """Each dataset, with its key for each of ours that it has."""

    @cached_property
    def streams(self) -> dict[str, Stream]:
        streams: dict[str, Stream] = {}
        for part, keys in self._parts:
            for key, inner_key in keys.items():
                stream = part.streams[inner_key]
                first = streams.setdefault(key, stream)
                if not stream.is_like(first):
                    raise UserError(f"{key!r} is {stream} in {part.name}, but {first} before.", option="datasets")
                if stream.dtype != first.dtype:
                    streams[key] = dataclasses.replace(first, dtype=np.result_type(first.dtype, stream.dtype).name)
        return streams

    @cached_property
    def _segments(self) -> Segments:
        return Segments([len(part) for part, _ in self._parts])

    def __len__(self) -> int:
        return len(self._segments)

    def candidates(self, epoch: int) -> np.ndarray:
        parts = zip(self._parts, self._segments.starts, strict=False)
        return np.concatenate([part.order(epoch) + start for (part, _), start in parts])

    def tags(self, indices: np.ndarray) -> list[str]:
        return self._segments.gather(indices, lambda number, rows: self._parts[number][0].tags(rows))

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        return np.array(self._segments.gather(indices, lambda number, rows: self._parts[number][0].sort_lengths(rows)))

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray | None:
        lengths = np.zeros(len(indices), int)
        holders = {number: (part, keys[key]) for number, (part, keys) in enumerate(self._parts) if key in keys}
        if any(part.lengths(indices[:0], inner_key) is None for part, inner_key in holders.values()):
            return None
        for number, positions, rows in self._segments.split(indices):
            if number in holders:
                lengths[positions] = holders[number][0].lengths(rows, holders[number][1])
        return lengths

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        columns = {key: [self.streams[key].blank(length=0)] * len(indices) for key in keys}
        for number, positions, rows in self._segments.split(indices):
            part, inner_keys = self._parts[number]
            present = {key: inner_keys[key] for key in keys if key in inner_keys}
            inner = part.read(rows, dict.fromkeys(present.values()), epoch)
            for key, inner_key in present.items():
                for position, array in zip(positions.tolist(), inner[inner_key], strict=True):
                    columns[key][position] = array.astype(numpy_dtype(self.streams[key].dtype), copy=False)
        return columns


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConcatDataset(_Chain):
    """Datasets that have the same streams."""

    datasets: list[Any] | tuple[Any, ...]

    @cached_property
    def _parts(self) -> list[tuple[Dataset, dict[str, str]]]:
        parts = [open_part(self, number, spec) for number, spec in enumerate(self.datasets)]
        for part in parts:
            if part.streams.keys() != parts[0].streams.keys():
                found = f"{part.name} has the streams {[*part.streams]}, but {parts[0].name} has {[*parts[0].streams]}"
                raise UserError(f"{found}. CombinedDataset allows that.", option="datasets")
        return [(part, {key: key for key in part.streams}) for part in parts]

    @property
    def input_key(self) -> str:
        return self._parts[0][0].input_key


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CombinedDataset(_Chain):
    """Datasets in the order of their names. `data_map` names their streams; one that a dataset lacks is empty."""

    datasets: dict[str, Any]
    data_map: dict[tuple[str, str], str]
    data_dims: dict[str, Any] | None = None

    unsupported: ClassVar[tuple[str, ...]] = ("sampling_sizes", "interleave_gumbel_scale")
    without_effect: ClassVar[tuple[str, ...]] = ("data_dtypes",)

    @cached_property
    def _parts(self) -> list[tuple[Dataset, dict[str, str]]]:
        parts = {name: open_part(self, name, self.datasets[name]) for name in sorted(self.datasets)}
        check_dims(self.data_dims, {key: part_stream(parts, source) for source, key in self.data_map.items()})
        keys: dict[str, dict[str, str]] = {name: {} for name in parts}
        for (name, inner_key), key in self.data_map.items():
            if keys[name].setdefault(key, inner_key) != inner_key:
                raise UserError(f"Two streams of the dataset {name!r} are mapped to {key!r}.", option="data_map")
        return [(part, keys[name]) for name, part in parts.items()]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ConcatSeqsDataset(Dataset):
    """Each line of `seq_list_file` names sequences of `dataset`, which are joined in time."""

    dataset: Any
    seq_list_file: FileName
    seq_len_file: FileName | None = None
    seq_tag_delim: str = ";"
    remove_in_between_postfix: dict[str, int] | None = None
    repeat_in_between_last_frame_up_to_multiple_of: dict[str, int] | None = None

    unsupported: ClassVar[tuple[str, ...]] = ("pad_narrow_data_to_multiple_of_target_len",)

    @cached_property
    def _inner(self) -> Dataset:
        return open_part(self, "dataset", self.dataset)

    @cached_property
    def streams(self) -> dict[str, Stream]:
        streams = self._inner.streams
        with blame(option="seq_list_file"):
            existing_file(self.seq_list_file)
        for option in ("remove_in_between_postfix", "repeat_in_between_last_frame_up_to_multiple_of"):
            for key in (getattr(self, option) or {}).keys() - streams.keys():
                raise UserError(f"There is no stream {key!r}. {suggest(key, streams)}", option=option)
        return {key: stream for key, stream in streams.items() if stream.time_axis == 0 or stream.dtype == "string"}

    @property
    def input_key(self) -> str:
        return self._inner.input_key

    @cached_property
    def _lines(self) -> StringTable:
        return StringTable(read_entries(existing_file(self.seq_list_file)))

    def __len__(self) -> int:
        return len(self._lines)

    def tags(self, indices: np.ndarray) -> list[str]:
        return self._lines.take(indices)

    def _members(self, indices: np.ndarray) -> list[list[str]]:
        return [[tag.strip() for tag in line.split(self.seq_tag_delim)] for line in self.tags(indices)]

    @cached_property
    def _listed_lengths(self) -> LengthFile | None:
        return LengthFile(self.seq_len_file) if self.seq_len_file else None

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        if not (listed := self._listed_lengths):
            return super().sort_lengths(indices)
        return np.array([sum(map(listed.length, tags)) for tags in self._members(indices)])

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        members = self._members(indices)
        inner = self._inner.read(self._inner.find([tag for tags in members for tag in tags]), keys, epoch)
        spans = list(itertools.pairwise(np.cumsum([0, *map(len, members)])))
        return {
            key: [
                self._join(key, inner[key][start:end], tags) for (start, end), tags in zip(spans, members, strict=True)
            ]
            for key in keys
        }

    def _join(self, key: str, arrays: list[np.ndarray], tags: list[str]) -> np.ndarray:
        if not arrays[0].ndim:
            return np.array(" ".join(array.item() for array in arrays), object)
        postfix = (self.remove_in_between_postfix or {}).get(key)
        multiple = (self.repeat_in_between_last_frame_up_to_multiple_of or {}).get(key)
        parts = []
        for array, tag in zip(arrays[:-1], tags, strict=False):
            if postfix is not None:
                if not np.array_equal(array[-1:], [postfix]):
                    raise UserError(f"{key!r} of {tag} does not end in {postfix}, as remove_in_between_postfix says.")
                array = array[:-1]
            parts += [array, *[array[-1:]] * (-len(array) % (multiple or 1))]
        return np.concatenate([*parts, arrays[-1]])
