"""Reads, cuts and pads an epoch's batches, in the background."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Generator, Iterator, Mapping

import numpy as np

from returnn_tf.datasets.background import in_background
from returnn_tf.datasets.base import WHOLE, Dataset, Shard
from returnn_tf.datasets.batching import Batching
from returnn_tf.datasets.checks import find_stream
from returnn_tf.datasets.grouping import Piece, cuts_frames, group
from returnn_tf.datasets.streams import Batch, Sequence, Stream, numpy_dtype
from returnn_tf.datasets.strings import in_blocks
from returnn_tf.errors import UserError
from returnn_tf.log import log

_BATCHES_AHEAD = 8


def batches(
    dataset: Dataset, epoch: int, keys: Collection[str], batching: Batching, *, skip: int = 0, shard: Shard = WHOLE
) -> Generator[Batch, None, None]:
    """The batches of an epoch, without the first `skip`. Only `keys` are read, and only they count for the limits.

    If `keys` maps to Streams, the batches have those types and dynamic axes, and not the dataset's. That settles what
    files leave open: HDF stores a scalar as a sequence of length 1, and no array says which of its axes are dynamic.
    """
    streams = {key: find_stream(dataset, key) for key in keys}
    if isinstance(keys, Mapping):
        streams = dict(keys)
    for setting in ("batch_size", "max_seq_length", "min_seq_length"):
        limits = getattr(batching, setting)
        for key in limits.keys() - dataset.streams.keys() if isinstance(limits, dict) else ():
            log.warning(
                f"Warning: {setting} has a limit for {key!r}, but the dataset {dataset.name} has no such stream."
            )
    own = {name: value for name in ("chunking", "min_chunk_size") if (value := getattr(dataset, name)) is not None}
    if not batching.keep_whole:
        batching = dataclasses.replace(batching, **own)
    return in_background(_batches(dataset, epoch, streams, batching, skip, shard), _BATCHES_AHEAD)


def _batches(
    dataset: Dataset, epoch: int, streams: dict[str, Stream], batching: Batching, skip: int, shard: Shard
) -> Iterator[Batch]:
    # If the lengths are known, the skipped batches need not be read. The others are then read batch by batch.
    unread = bool(skip) and _knows_lengths(dataset, streams)
    pieces = (_unread_pieces if unread else _read_pieces)(dataset, epoch, streams, shard)
    join, progress, number = cuts_frames(batching, streams), 0.0, None
    for number, members in enumerate(group(pieces, streams, batching, epoch)):
        progress = max(progress, members[-1].sequence.progress)
        if number < skip:
            continue
        if unread:
            read = dataset.sequences(np.array([piece.sequence.index for piece in members]), streams, epoch)
            members = [
                Piece(sequence, piece.lengths, piece.starts) for piece, sequence in zip(members, read, strict=True)
            ]
        yield _collate(members, streams, join and all(len(set(piece.lengths)) == 1 for piece in members), progress)
    if number is None and shard == WHOLE:
        require_empty(dataset, epoch)


def require_empty(dataset: Dataset, epoch: int) -> None:
    """For an epoch that gave no batch, on any rank."""
    if dataset.random_access and (count := len(dataset.order(epoch))):
        mend = "Check max_seq_length, min_seq_length and bucket_batching."
        raise UserError(f"All {count} sequences of {dataset.name} in epoch {epoch} are empty or dropped. {mend}")


def _knows_lengths(dataset: Dataset, streams: dict[str, Stream]) -> bool:
    return dataset.random_access and all(
        stream.time_axis is None or (stream.time_axis == 0 and dataset.lengths(np.arange(0), key) is not None)
        for key, stream in streams.items()
    )


def _read_pieces(dataset: Dataset, epoch: int, streams: dict[str, Stream], shard: Shard) -> Iterator[Piece]:
    axes = [(key, stream.time_axis) for key, stream in streams.items()]
    for sequence in dataset.epoch(epoch, streams, shard):
        data = sequence.data
        try:
            yield Piece(sequence, tuple([1 if axis is None else data[key].shape[axis] for key, axis in axes]))
        except IndexError:
            raise _misfit([sequence], streams) from None


def _unread_pieces(dataset: Dataset, epoch: int, streams: dict[str, Stream], shard: Shard) -> Iterator[Piece]:
    order = dataset.order(epoch, shard)
    for positions in in_blocks(np.arange(len(order)), 1024):
        indices = order[positions]
        lengths = np.ones((len(indices), len(streams)), int)
        for column, (key, stream) in enumerate(streams.items()):
            if stream.time_axis is not None:
                lengths[:, column] = dataset.lengths(indices, key)
        for position, index, row in zip(positions.tolist(), indices.tolist(), lengths.tolist(), strict=True):
            yield Piece(Sequence("", index, {}, (position + 1) / len(order)), tuple(row))


def _collate(pieces: list[Piece], streams: dict[str, Stream], join: bool, progress: float) -> Batch:
    sequences = [piece.sequence for piece in pieces]
    data, lengths = {}, {}
    for column, (key, stream) in enumerate(streams.items()):
        arrays = [sequence.data[key] for sequence in sequences]
        if (axis := stream.time_axis) is not None:
            for row, piece in enumerate(pieces):
                if piece.starts is not None:
                    span = slice(piece.starts[column], piece.starts[column] + piece.lengths[column])
                    arrays[row] = arrays[row][(slice(None),) * axis + (span,)]
        try:
            data[key], lengths[key] = _pad([np.concatenate(arrays)] if join else arrays, stream)
        except ValueError:
            raise _misfit(sequences, {key: stream}) from None
    tags, indices = [sequence.tag for sequence in sequences], [sequence.index for sequence in sequences]
    return Batch(tags, indices, data, lengths, progress, [piece.lengths[0] for piece in pieces] if join else None)


def _pad(arrays: list[np.ndarray], stream: Stream) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Raises ValueError if an array does not have the stream's shape."""
    dtype, dynamic = numpy_dtype(stream.dtype), stream.dynamic_axes
    if not dynamic:
        arrays = [array[0, ...] if array.shape == (1, *stream.shape) else array for array in arrays]
    shapes = np.array([array.shape for array in arrays], np.int32).reshape(len(arrays), len(stream.shape))
    if any(size is not None and (shapes[:, axis] != size).any() for axis, size in enumerate(stream.shape)):
        raise ValueError
    padded = np.full((len(arrays), *shapes.max(axis=0)), "" if stream.dtype == "string" else 0, dtype)
    if dynamic == (0,) and padded.size < 256 * len(arrays):
        padded[np.arange(padded.shape[1]) < shapes[:, :1]] = np.concatenate(arrays)
    else:
        for row, array in enumerate(arrays):
            padded[(slice(row, row + 1), *map(slice, array.shape))] = array
    return padded, {axis: shapes[:, axis].copy() for axis in dynamic}


def _misfit(sequences: list[Sequence], streams: dict[str, Stream]) -> UserError:
    for sequence in sequences:
        for key, stream in streams.items():
            array = sequence.data[key]
            try:
                _pad([array], stream)
            except ValueError:
                return UserError(
                    f"Sequence {sequence.tag} has {key!r} as {array.dtype} {[*array.shape]}, not {stream}."
                )
    raise AssertionError("every sequence fits")
