"""Opening and checking the datasets that another dataset is made of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.registry import make_dataset
from returnn_tf.datasets.streams import Stream
from returnn_tf.errors import UserError, suggest
from returnn_tf.log import log


def open_inner(outer: Dataset, spec: Any, name: str) -> Dataset:
    inner = make_dataset(spec, name).seeded_like(outer)
    if inner.chunking or inner.min_chunk_size:
        log.warning(f"Warning: chunking has no effect inside the dataset {name}. Set it on the outermost dataset.")
    return inner


def open_part(whole: Dataset, name: object, spec: Any) -> Dataset:
    """A dataset with random access. Errors in its options name it."""
    try:
        part = open_inner(whole, spec, f"{whole.name}/{name}")
        if not part.streams:
            raise UserError("It has no streams.")
        if not part.random_access:
            outer, inner = type(whole).__name__, type(part).__name__
            raise UserError(f"This {inner} can only be read in its own order. Put the {outer} inside it.")
    except UserError as error:
        raise UserError(f"In the dataset {whole.name}/{name}: {error.message}", option=error.option) from None
    return part


def part_stream(parts: Mapping[str, Dataset], source: tuple[str, ...] | list[str]) -> Stream:
    """The stream that an entry of `data_map` names."""
    if len(source) != 2:
        raise UserError(f"{source!r} must be (DATASET, KEY).", option="data_map")
    name, key = source
    if name not in parts:
        raise UserError(f"There is no dataset {name!r}. {suggest(name, parts)}", option="data_map")
    if key not in parts[name].streams:
        raise UserError(
            f"The dataset {name!r} has no stream {key!r}. {suggest(key, parts[name].streams)}", option="data_map"
        )
    return parts[name].streams[key]


def check_dims(data_dims: Mapping[str, Any] | None, streams: Mapping[str, Stream]) -> None:
    """`data_dims` only repeats what the datasets say."""
    for key, declared in (data_dims or {}).items():
        dim = declared[0] if isinstance(declared, (tuple, list)) else declared
        if key in streams and None not in (dim, streams[key].dim) and dim != streams[key].dim:
            raise UserError(f"{key!r} is {streams[key]}, so its dim is not {dim}.", option="data_dims")
