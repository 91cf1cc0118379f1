"""The settings that say how sequences become batches."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame
from returnn_tf.options import from_options

PerKey = int | float | dict[str, int | float]
"""One number for all streams, or a number for some."""

Chunking = str | PerKey | tuple[PerKey, PerKey] | list[PerKey]
Role = Literal["train", "dev", "eval", "forward", "search"]

# No result of forward or search depends on this.
_INFERENCE_BATCH_SIZE = 5000
_UNSUPPORTED_SETTINGS = ("seq_drop", "max_pad_size", "max_total_num_seqs")


@dataclass(frozen=True, kw_only=True)
class Buckets:
    """`buckets` lists (greatest length, number of sequences). A bucket that is full becomes a batch."""

    buckets: list[tuple[int, int] | list[int]] | tuple[tuple[int, int] | list[int], ...]
    length_key: str = "data"
    random_bucket_prob: float = 0.0
    seed: int | None = None

    def __post_init__(self) -> None:
        if not self.buckets or any(len(bucket) != 2 or min(bucket) < 1 for bucket in self.buckets):
            raise UserError("Give a list of (greatest length, number of sequences), all positive.", option="buckets")
        if len({length for length, _ in self.buckets}) < len(self.buckets):
            raise UserError("Two buckets have the same greatest length.", option="buckets")
        if not 0 <= self.random_bucket_prob <= 1:
            raise UserError("A probability lies between 0 and 1.", option="random_bucket_prob")


@dataclass(frozen=True, kw_only=True)
class Batching:
    """A limit of 0 or less is no limit. `frames` cuts and joins sequences, for nets that do not look across time.

    `keep_whole` overrules the chunking that a dataset's own options ask for.
    """

    batch_size: PerKey = 0
    max_seqs: int = 0
    max_seq_length: PerKey = 0
    min_seq_length: PerKey = 0
    chunking: Chunking | None = None
    min_chunk_size: PerKey = 0
    frames: bool = False
    buckets: Buckets | None = None
    keep_whole: bool = False

    @staticmethod
    def from_config(config: Config, *, role: Role, frames: bool = False) -> Batching:
        """The rules for one use of a dataset. "eval" stands for the further evaluation sets and the eval task."""

        def setting(key: str, *roles: Role) -> PerKey:
            return config.get(key, PerKey, 0) if role in roles else 0

        max_seqs = int(max(min(config.get("max_seqs", int | float, 0), 2**31), 0))
        if role in ("forward", "search"):
            size = setting("forward_batch_size", "forward") or config.get("batch_size", PerKey, _INFERENCE_BATCH_SIZE)
            return Batching(batch_size=size, max_seqs=max_seqs, keep_whole=True)
        for key in _UNSUPPORTED_SETTINGS:
            if role == "train" and config.get(key, PerKey, 0) not in (0, -1):
                raise UserError("RETURNN has this setting, but it is not supported here.", place=Place.setting(key))
        chunking, buckets = config.get("chunking", Chunking), config.get("bucket_batching", dict)
        with blame(Place.setting("chunking")):
            parse_chunking(chunking)
        with blame(Place.setting("bucket_batching")):
            buckets = from_options(Buckets, buckets) if buckets else None
        return Batching(
            batch_size=config.get("batch_size", PerKey, _INFERENCE_BATCH_SIZE if buckets else 1),
            max_seqs=max_seqs,
            max_seq_length=setting("max_seq_length", "train", "dev"),
            min_seq_length=setting("min_seq_length", "train"),
            chunking=chunking if role == "train" else None,
            min_chunk_size=setting("min_chunk_size", "train"),
            frames=frames,
            buckets=buckets if role == "train" else None,
        )


def parse_chunking(chunking: Chunking | None) -> tuple[PerKey, PerKey] | None:
    """(size, step), or None if chunking is off."""
    if isinstance(chunking, str):
        if not (match := re.fullmatch(r"\s*(\d*)\s*(?::\s*(\d+)\s*)?", chunking)):
            raise UserError(f'chunking must look like "SIZE:STEP", not {chunking!r}.')
        chunking = (int(match[1] or 0), int(match[2] or 0))
    if isinstance(chunking, (tuple, list)) and len(chunking) != 2:
        raise UserError(f"chunking must be (SIZE, STEP), not {chunking!r}.")
    size, step = chunking if isinstance(chunking, (tuple, list)) else (chunking, 0)
    if not size:
        return None
    step = step or size
    for part in (size, step):
        if any(n < 1 or n % 1 for n in (part.values() if isinstance(part, dict) else [part])):
            raise UserError(f"The sizes and steps of chunking must be positive whole numbers, unlike {part}.")
    return size, step
