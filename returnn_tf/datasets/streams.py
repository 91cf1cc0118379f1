"""The values that datasets hand out: the type of a stream, a sequence and a batch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from returnn_tf.datasets.vocabulary import Vocabulary, open_vocabulary
from returnn_tf.errors import UserError
from returnn_tf.options import check_options

Columns = dict[str, list[np.ndarray]]
"""Several sequences at once: for each key, an array per sequence."""

_DESCRIPTION = {
    "dim": int | None,
    "shape": tuple[int | None, ...] | list[int | None],
    "dims": tuple[Any, ...] | list[Any],
    "dim_tags": tuple[Any, ...] | list[Any],
    "sparse": bool,
    "sparse_dim": Any,
    "dtype": str,
    "vocab": dict[str, Any] | Vocabulary | None,
    "available_for_inference": bool,
}


@dataclass(frozen=True)
class Stream:
    """The type of one key's data. `shape` has no batch axis, and None where the length varies."""

    dim: int | None
    sparse: bool
    shape: tuple[int | None, ...]
    dtype: str
    vocab: Vocabulary | None = field(default=None, compare=False)

    @property
    def dynamic_axes(self) -> tuple[int, ...]:
        return tuple(axis for axis, size in enumerate(self.shape) if size is None)

    @property
    def time_axis(self) -> int | None:
        return self.shape.index(None) if None in self.shape else None

    def __str__(self) -> str:
        shape = ", ".join("time" if size is None else str(size) for size in self.shape)
        return f"{self.dtype} [{shape}]" + (f" with {self.dim} classes" if self.sparse and self.dim else "")

    def is_like(self, other: Stream) -> bool:
        """Whether both can be one stream, as they differ at most in precision."""
        same_kind = (self.dtype == "string") == (other.dtype == "string")
        return same_kind and (self.dim, self.sparse, self.shape) == (other.dim, other.sparse, other.shape)

    def blank(self, *, length: int) -> np.ndarray:
        """A sequence of zeros, or of empty strings."""
        shape = [length if size is None else size for size in self.shape]
        return np.full(shape, "" if self.dtype == "string" else 0, numpy_dtype(self.dtype))

    def conformed(self, value: Any, description: str) -> np.ndarray:
        """An array from the user's code, with this stream's dtype."""
        if value is None:
            raise UserError(f"{description} is missing.")
        array = np.asarray(value)
        sizes = zip(self.shape, array.shape, strict=False)
        fits = array.ndim == len(self.shape) and all(wanted in (None, size) for wanted, size in sizes)
        if not fits or (array.size and not can_convert(dtype_name(array.dtype), self.dtype)):
            raise UserError(f"{description} is {dtype_name(array.dtype)} {[*array.shape]}, but must be {self}.")
        return array.astype(numpy_dtype(self.dtype), copy=False)

    @staticmethod
    def of_array(array: np.ndarray) -> Stream:
        """The type of sequences like this one, whose first axis is time."""
        sparse, shape = array.ndim <= 1 and array.dtype.kind in "iu", (None, *array.shape[1:])[: array.ndim]
        return Stream(array.shape[-1] if array.ndim > 1 else None, sparse, shape, dtype_name(array.dtype))

    @staticmethod
    def of_labels(vocab: Vocabulary, dtype: str = "int32") -> Stream:
        return Stream(len(vocab), True, (None,), dtype, vocab)

    @staticmethod
    def from_options(given: Mapping[str, Any]) -> Stream:
        """Reads a description like those of `extern_data`."""
        options = check_options(given, _DESCRIPTION)
        vocab = open_vocabulary(options["vocab"]) if options.get("vocab") else None
        classes = options["sparse_dim"].dimension if options.get("sparse_dim") else len(vocab) if vocab else None
        sparse, dim = options.get("sparse", classes is not None), options.get("dim", classes)
        if (dims := options.get("dims", options.get("dim_tags"))) is not None:
            shape = tuple(axis.dimension for axis in dims if not axis.is_batch)
        elif "shape" in options:
            shape = tuple(options["shape"])
        elif dim is None:
            raise UserError(f"The stream {dict(given)} needs a dim or a shape.")
        else:
            shape = (None,) if sparse else (None, dim)
        if dim is None and shape and not sparse:
            dim = shape[-1]
        return Stream(dim, sparse, shape, options.get("dtype", "int32" if sparse else "float32"), vocab)


def dtype_name(dtype: np.dtype) -> str:
    return "string" if dtype.kind in "OSU" else dtype.name


def numpy_dtype(name: str) -> np.dtype:
    return np.dtype(object if name == "string" else name)


def can_convert(source: str, target: str) -> bool:
    """Strings stay strings, and floats stay floats."""
    kinds = numpy_dtype(source).kind + numpy_dtype(target).kind
    return kinds.count("O") != 1 and kinds not in ("fi", "fu", "fb")


@dataclass(slots=True)
class Sequence:
    """`index` is its position in the corpus, and `progress` the part of the epoch that ends with it."""

    tag: str
    index: int
    data: dict[str, np.ndarray]
    progress: float = 0.0


@dataclass(frozen=True)
class Batch:
    """Zero-padded, batch-major arrays. `lengths[key][axis]` has the lengths of each dynamic axis, batch not counted.

    There is a row for each tag, except in a frame batch. That has one row, to which each tag gives `joined[i]` frames.
    """

    tags: list[str]
    indices: list[int]
    data: dict[str, np.ndarray]
    lengths: dict[str, dict[int, np.ndarray]]
    progress: float
    joined: list[int] | None = None

    def tag_at(self, position: tuple[int, ...]) -> str:
        """The sequence that an element of `data` belongs to."""
        if self.joined is None:
            return self.tags[position[0]]
        return self.tags[np.searchsorted(np.cumsum(self.joined), position[1], side="right")]
