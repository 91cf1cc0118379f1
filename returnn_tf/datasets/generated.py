"""Datasets that make up their data, for demos and tests."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.streams import Columns, Stream
from returnn_tf.errors import UserError, blame


def _labels(count: int) -> Stream:
    return Stream(count, True, (None,), "int32")


def _features(count: int) -> Stream:
    return Stream(count, False, (None, count), "float32")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Generated(Dataset):
    """Each epoch draws new sequences, unless `fixed_random_seed` is set. Their lengths stay, so they can be sorted."""

    num_seqs: int

    least_values: ClassVar[dict[str, int | str]] = {}
    """For each option, its least value or the option that gives it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for option, bound in {"num_seqs": 0, **self.least_values}.items():
            least = getattr(self, bound) if isinstance(bound, str) else bound
            if getattr(self, option) < least:
                raise UserError(f"{option} must be at least {least}.", option=option)

    @abstractmethod
    def length_range(self) -> tuple[int, int]: ...

    @abstractmethod
    def generate(self, index: int, length: int, rng: np.random.RandomState) -> dict[str, Any]: ...

    def __len__(self) -> int:
        return self.num_seqs

    @cached_property
    def _lengths(self) -> np.ndarray:
        least, most = self.length_range()
        return self.draws(0).randint(least, most + 1, self.num_seqs)

    def sort_lengths(self, indices: np.ndarray) -> np.ndarray:
        return self._lengths[indices]

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        rows = [self.generate(index, int(self._lengths[index]), self.draws(epoch, index)) for index in indices.tolist()]
        return {key: [np.asarray(row[key], self.streams[key].dtype) for row in rows] for key in keys}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DummyDataset(_Generated):
    """Features and labels that count upwards, from a later start in each sequence."""

    input_dim: int
    output_dim: int
    seq_len: int = 2
    input_max_value: float = 10.0
    input_shift: float | None = None
    input_scale: float | None = None

    least_values: ClassVar[dict[str, int | str]] = {"input_dim": 1, "output_dim": 1, "seq_len": 0, "input_max_value": 1}

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return {"data": _features(self.input_dim), "classes": _labels(self.output_dim)}

    def length_range(self) -> tuple[int, int]:
        return self.seq_len, self.seq_len

    def generate(self, index: int, length: int, rng: np.random.RandomState) -> dict[str, Any]:
        counts = index + np.arange(length * self.input_dim).reshape(length, self.input_dim)
        shift = -self.input_max_value / 2 if self.input_shift is None else self.input_shift
        scale = 1 / self.input_max_value if self.input_scale is None else self.input_scale
        first_label = index + length * self.input_dim
        labels = (first_label + np.arange(length)) % self.output_dim
        return {"data": (counts % self.input_max_value + shift) * scale, "classes": labels}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CopyTaskDataset(_Generated):
    """Random symbols, which are also the targets."""

    nsymbols: int
    minlen: int = 1
    maxlen: int = 20

    least_values: ClassVar[dict[str, int | str]] = {"nsymbols": 1, "minlen": 0, "maxlen": "minlen"}
    unsupported: ClassVar[tuple[str, ...]] = ("minlen_epoch_factor", "maxlen_epoch_factor")

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return dict.fromkeys(("data", "classes"), _labels(self.nsymbols))

    def length_range(self) -> tuple[int, int]:
        return self.minlen, self.maxlen

    def generate(self, index: int, length: int, rng: np.random.RandomState) -> dict[str, Any]:
        return dict.fromkeys(("data", "classes"), rng.randint(self.nsymbols, size=length))


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TaskNumberBaseConvertDataset(_Generated):
    """The digits of a random number, in one base and in another."""

    input_base: int = 8
    output_base: int = 2
    min_input_seq_len: int = 1
    max_input_seq_len: int = 8

    least_values: ClassVar[dict[str, int | str]] = {
        "input_base": 2,
        "output_base": 2,
        "min_input_seq_len": 1,
        "max_input_seq_len": "min_input_seq_len",
    }

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return {"data": _labels(self.input_base), "classes": _labels(self.output_base)}

    def length_range(self) -> tuple[int, int]:
        return self.min_input_seq_len, self.max_input_seq_len

    def generate(self, index: int, length: int, rng: np.random.RandomState) -> dict[str, Any]:
        digits = rng.randint(self.input_base, size=length).tolist()
        number = sum(digit * self.input_base**power for power, digit in enumerate(reversed(digits)))
        converted: list[int] = []
        while number or not converted:
            number, digit = divmod(number, self.output_base)
            converted.append(digit)
        return {"data": digits, "classes": converted[::-1]}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Task12AXDataset(_Generated):
    """The working-memory task of O'Reilly and Frank (2006), over the one-hot symbols 123ABCXYZ.

    The target is 1 at the X of AX if the last 1 or 2 was a 1, and at the Y of BY if it was a 2. Otherwise it is 0.
    """

    SYMBOLS: ClassVar[str] = "123ABCXYZ"

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return {"data": _features(len(self.SYMBOLS)), "classes": _labels(2)}

    def length_range(self) -> tuple[int, int]:
        return 10, 100

    def generate(self, index: int, length: int, rng: np.random.RandomState) -> dict[str, Any]:
        text, targets = "", []
        while len(text) < length:
            digit, wanted = (("1", "AX"), ("2", "BY"))[rng.randint(2)]
            text += digit
            targets.append(0)
            for _ in range(rng.randint(1, 5)):
                pair = ("AX", "BY")[rng.randint(2)] if rng.randint(2) else "ABC"[rng.randint(3)] + "XYZ"[rng.randint(3)]
                text += pair
                targets += [0, int(pair == wanted)]
        symbols = [self.SYMBOLS.index(symbol) for symbol in text[:length]]
        return {"data": np.eye(len(self.SYMBOLS))[symbols], "classes": targets[:length]}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class AnythingDataset(Dataset):
    """Zeros for any tag, to fill a stream of a MetaDataset. `data_keys` is like `extern_data`."""

    data_keys: dict[str, dict[str, Any]]

    @cached_property
    def streams(self) -> dict[str, Stream]:
        with blame(option="data_keys"):
            return {key: Stream.from_options(options) for key, options in self.data_keys.items()}

    def __len__(self) -> int:
        raise UserError(f"The AnythingDataset {self.name} has no end. Put it in a MetaDataset that gives it tags.")

    def find(self, tags: list[str]) -> np.ndarray:
        return np.zeros(len(tags), int)

    def lengths(self, indices: np.ndarray, key: str) -> np.ndarray:
        return np.ones(len(indices), int)

    def read(self, indices: np.ndarray, keys: Collection[str], epoch: int) -> Columns:
        return {key: [self.streams[key].blank(length=1)] * len(indices) for key in keys}
