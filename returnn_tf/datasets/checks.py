"""Compares a dataset, and then each of its batches, with what `extern_data` declares."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.streams import Batch, Stream, can_convert
from returnn_tf.errors import Place, UserError, suggest


def _declaration(key: str) -> Place:
    return Place(f"extern_data {key!r}", ("extern_data", key))


def find_stream(dataset: Dataset, key: str) -> Stream:
    if key not in dataset.streams:
        message = f"The dataset {dataset.name} has no stream {key!r}. {suggest(key, dataset.streams)}"
        raise UserError(message, place=_declaration(key))
    return dataset.streams[key]


def check_streams(dataset: Dataset, expected: Mapping[str, Stream]) -> None:
    """The dataset may have other streams too, and fewer classes."""
    for key, wanted in expected.items():
        found = find_stream(dataset, key)
        if not _fits(found, wanted):
            message = f"The dataset {dataset.name} has {key!r} as {found}, but it is declared as {wanted}."
            raise UserError(f"{message} Change one to match the other.", place=_declaration(key))


def _fits(found: Stream, wanted: Stream) -> bool:
    shape = found.shape
    if len(shape) == len(wanted.shape) + 1 and shape[0] is None and not wanted.dynamic_axes:
        shape = shape[1:]  # stored as sequences of one frame
    if len(shape) != len(wanted.shape):
        return False
    if any(None not in sizes and sizes[0] != sizes[1] for sizes in zip(shape, wanted.shape, strict=True)):
        return False
    if not can_convert(found.dtype, wanted.dtype):
        return False
    return not (found.sparse and wanted.sparse and found.dim and wanted.dim and found.dim > wanted.dim)


def check_batch(batch: Batch, expected: Mapping[str, Stream]) -> None:
    """Refuses labels that are out of range, and values that are not finite."""
    for key, wanted in expected.items():
        values = batch.data.get(key)
        if values is None or not values.size:
            continue
        if wanted.sparse and wanted.dim is not None and (values.min() < 0 or values.max() >= wanted.dim):
            tag, value = _first(batch, values, (values < 0) | (values >= wanted.dim))
            limit = f"it is declared with {wanted.dim} classes, 0 to {wanted.dim - 1}"
            raise UserError(f"Sequence {tag} has the label {value} in {key!r}, but {limit}.", place=_declaration(key))
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            tag, value = _first(batch, values, ~np.isfinite(values))
            raise UserError(f"Sequence {tag} has the value {value} in {key!r}. Mend the sequence, or leave it out.")


def _first(batch: Batch, values: np.ndarray, faulty: np.ndarray) -> tuple[str, object]:
    position = tuple(np.argwhere(faulty)[0].tolist())
    return batch.tag_at(position), values[position]
