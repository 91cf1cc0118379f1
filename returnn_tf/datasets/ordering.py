"""The order of an epoch, as pure functions of lengths, seed and epoch."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from returnn_tf.errors import UserError, suggest

_COUNT = r"[1-9]\d{0,6}"
_BINS = rf"(?::(?P<bins>\.?{_COUNT})(?::(?P<hold>{_COUNT}))?)?"
_BINNED_FORM = "[:BINS[:EPOCHS]], where BINS is a count, or a size after a dot, as in :.1000"
# Kind -> what may follow it, as a pattern and in words.
_KINDS = {
    "default": ("", ""),
    "reverse": ("", ""),
    "sorted": ("", ""),
    "sorted_reverse": ("", ""),
    "default_every_n": (rf":(?P<bins>{_COUNT})", ":N"),
    "random": (rf"(?::(?P<hold>{_COUNT}))?", "[:EPOCHS]"),
    "laplace": (_BINS, _BINNED_FORM),
    "sort_bin_shuffle": (_BINS, _BINNED_FORM),
    "sort_bin_shuffle_x2": (_BINS, _BINNED_FORM),
}


def random_state(*seeds: int) -> np.random.RandomState:
    """Takes any integers. A RandomState draws the same numbers in every version of NumPy."""
    if len(seeds) == 1 and 0 <= seeds[0] < 2**32:
        return np.random.RandomState(seeds[0])  # which gives RETURNN's orders
    return np.random.RandomState([word for seed in seeds for word in divmod(int(seed) % 2**64, 2**32)])


@dataclass(frozen=True)
class Ordering:
    """A parsed `seq_ordering`. A random one is kept for `hold` full epochs."""

    kind: str
    bins: str = "2"
    hold: int = 1

    @staticmethod
    def parse(text: str) -> Ordering:
        kind = text.split(":")[0]
        if kind in ("random_dataset", "interleave", "in-order"):
            raise UserError(f"RETURNN has the ordering {kind}, but it is not supported here.", option="seq_ordering")
        if kind not in _KINDS:
            raise UserError(f"There is no ordering {kind!r}. {suggest(kind, _KINDS)}", option="seq_ordering")
        pattern, form = _KINDS[kind]
        if not (match := re.fullmatch(kind + pattern, text)):
            numbers = " Numbers go from 1 to 9999999." * bool(form)
            raise UserError(f"The ordering {text!r} must have the form {kind}{form}.{numbers}", option="seq_ordering")
        parts = match.groupdict()
        return Ordering(kind, parts.get("bins") or "2", int(parts.get("hold") or 1))

    def permutation(self, count: int, lengths: Callable[[], np.ndarray], rng: np.random.RandomState) -> np.ndarray:
        match self.kind:
            case "default":
                return np.arange(count)
            case "reverse":
                return np.arange(count)[::-1]
            case "default_every_n":
                return np.argsort(np.arange(count) % int(self.bins), kind="stable")
            case "sorted":
                return np.argsort(lengths(), kind="stable")
            case "sorted_reverse":
                return np.argsort(-lengths(), kind="stable")
            case "random":
                return rng.permutation(count)
            case "laplace":
                order, known = rng.permutation(count), lengths()
                for number, part in enumerate(self._bins(order)):
                    part[:] = part[np.argsort(-known[part] if number % 2 else known[part], kind="stable")]
                return order
            case _:
                order = rng.permutation(count)  # so that equal lengths meet in other bins each time
                parts = self._bins(order[np.argsort(lengths()[order], kind="stable")])
                shuffled = [parts[number] for number in rng.permutation(len(parts))]
                twice = self.kind == "sort_bin_shuffle_x2"
                return np.concatenate([rng.permutation(part) for part in shuffled] if twice else shuffled)

    def _bins(self, order: np.ndarray) -> list[np.ndarray]:
        count = max(len(order) // int(self.bins[1:]), 2) if self.bins.startswith(".") else int(self.bins)
        return np.split(order, np.arange(1, count) * len(order) // count)


def full_epoch(epoch: int, partition_epoch: int) -> int:
    return (epoch - 1) // partition_epoch + 1


def sub_epoch(order: np.ndarray, epoch: int, partition_epoch: int) -> np.ndarray:
    return np.array_split(order, partition_epoch)[(epoch - 1) % partition_epoch]


def shortest_with_mean(lengths: np.ndarray, max_mean: float) -> np.ndarray:
    """A mask of the shortest: as many as it takes for their mean length to reach the limit."""
    by_length = np.argsort(lengths, kind="stable")
    means = np.cumsum(lengths[by_length]) / np.arange(1, len(lengths) + 1)
    mask = np.zeros(len(lengths), bool)
    mask[by_length[: int((means < max_mean).sum()) + 1]] = True
    return mask
