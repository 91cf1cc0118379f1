"""Decides which pieces of which sequences form each batch. It sees only their lengths."""

from __future__ import annotations

import bisect
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from returnn_tf.datasets.batching import Batching, Buckets, PerKey, parse_chunking
from returnn_tf.datasets.ordering import random_state
from returnn_tf.datasets.streams import Sequence, Stream
from returnn_tf.errors import Place, UserError, suggest


@dataclass(slots=True)
class Piece:
    """A span of a sequence, with a length and a start for each key. No starts means all of it."""

    sequence: Sequence
    lengths: tuple[int, ...]
    starts: tuple[int, ...] | None = None


def cuts_frames(batching: Batching, streams: Mapping[str, Stream]) -> bool:
    return batching.frames and not batching.buckets and {stream.dynamic_axes for stream in streams.values()} == {(0,)}


def group(
    pieces: Iterable[Piece], streams: Mapping[str, Stream], batching: Batching, epoch: int
) -> Iterator[list[Piece]]:
    keys = list(streams)
    sizes = _limits(batching.batch_size, keys)
    max_seqs = batching.max_seqs if batching.max_seqs > 0 else math.inf
    if cuts_frames(batching, streams):
        return _frame_batches(pieces, min(sizes, default=math.inf), max_seqs)
    if chunking := parse_chunking(batching.chunking):
        size, step, least = (_for_keys(value, keys) for value in (*chunking, batching.min_chunk_size))
        pieces = (chunk for piece in pieces for chunk in _chunks(piece, keys, size, step, least))
    if batching.max_seq_length or batching.min_seq_length:
        pieces = _within(pieces, _for_keys(batching.min_seq_length, keys), _limits(batching.max_seq_length, keys))
    if batching.buckets:
        return _bucket_batches(pieces, keys, batching.buckets, epoch)
    return _padded_batches(pieces, sizes, max_seqs)


def _for_keys(value: PerKey, keys: list[str]) -> list[float]:
    return [value.get(key, 0) if isinstance(value, dict) else value for key in keys]


def _limits(value: PerKey, keys: list[str]) -> list[float]:
    return [limit if limit > 0 else math.inf for limit in _for_keys(value, keys)]


def _within(pieces: Iterable[Piece], least: list[float], most: list[float]) -> Iterator[Piece]:
    for piece in pieces:
        if all(map(operator.le, least, piece.lengths)) and all(map(operator.le, piece.lengths, most)):
            yield piece


def _chunks(piece: Piece, keys: list[str], size: list[float], step: list[float], least: list[float]) -> Iterator[Piece]:
    """A stream of one frame or none goes whole into each chunk."""
    cut = [k for k, length in enumerate(piece.lengths) if length > 1]
    for k in cut:
        if not (size[k] and step[k]):
            raise UserError(f"There is no size and step for {keys[k]!r}.", place=Place.setting("chunking"))
    starts, lengths = [0] * len(keys), list(piece.lengths)
    while True:
        for k in cut:
            lengths[k] = min(int(size[k]), piece.lengths[k] - starts[k])
        yield Piece(piece.sequence, tuple(lengths), tuple(starts))
        for k in cut:
            starts[k] += int(step[k])
        if not cut or any(piece.lengths[k] - starts[k] <= max(least[k], 0) for k in cut):
            return


def _padded_batches(pieces: Iterable[Piece], sizes: list[float], max_seqs: float) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    batch_room = max_seqs
    rooms: dict[tuple[int, ...], float] = {}
    for piece in pieces:
        # The number of rows that a batch may have if this piece is its longest.
        if (room := rooms.get(piece.lengths)) is None:
            room = min(
                [max_seqs, *(size / length for size, length in zip(sizes, piece.lengths, strict=True) if length)]
            )
            if len(rooms) < 2**14:
                rooms[piece.lengths] = room
        if room < batch_room:
            batch_room = room
        if batch and len(batch) + 1 > batch_room:
            yield batch
            batch, batch_room = [], room
        batch.append(piece)
    if batch:
        yield batch


def _frame_batches(pieces: Iterable[Piece], size: float, max_seqs: float) -> Iterator[list[Piece]]:
    batch: list[Piece] = []
    frames = 0
    for piece in pieces:
        total, start = max(piece.lengths, default=0), 0
        # Streams of unequal lengths have no common frames to cut at.
        can_cut = total == min(piece.lengths, default=0)
        while start < total:
            count = math.ceil(min(total - start, size - frames)) if can_cut else total
            keys = len(piece.lengths)
            batch.append(piece if count == total else Piece(piece.sequence, (count,) * keys, (start,) * keys))
            start, frames = start + count, frames + count
            if frames >= size or len(batch) > max_seqs:  # as in RETURNN, which allows one more than max_seqs here
                yield batch
                batch, frames = [], 0
    if batch:
        yield batch


def _bucket_batches(pieces: Iterable[Piece], keys: list[str], options: Buckets, epoch: int) -> Iterator[list[Piece]]:
    """A piece goes to the smallest bucket that takes it, or at random to any that does. If none does, it is dropped."""
    if options.length_key not in keys:
        message = f"The net reads no stream {options.length_key!r}. {suggest(options.length_key, keys)}"
        raise UserError(message, option="length_key", place=Place.setting("bucket_batching"))
    key, rng = keys.index(options.length_key), random_state(options.seed or 0, epoch)
    limits, sizes = zip(*sorted(map(tuple, options.buckets)), strict=True)
    buckets: list[list[Piece]] = [[] for _ in limits]
    for piece in pieces:
        number = bisect.bisect_left(limits, piece.lengths[key])
        if number == len(limits):
            continue
        if options.random_bucket_prob and rng.random_sample() < options.random_bucket_prob:
            number = rng.randint(number, len(limits))
        buckets[number].append(piece)
        if len(buckets[number]) == sizes[number]:
            yield buckets[number]
            buckets[number] = []
    yield from filter(None, buckets)
