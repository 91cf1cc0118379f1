"""Primitives that make a tensor from nothing, or from sizes alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim

GLOBAL_STEP = "global_step"
SEED = "seed"


@dataclass(frozen=True)
class Source(Primitive):
    data: Data

    def infer(self, *operands: Data) -> Data:
        return self.data


@dataclass(frozen=True)
class Stream(Source):
    """A stream of the batch, or with `axis` the lengths of that axis (counted without the batch axis)."""

    key: str
    axis: int | None = None


@dataclass(frozen=True)
class Counter(Source):
    """A scalar that the engine supplies: GLOBAL_STEP or SEED."""

    name: str


@dataclass(frozen=True)
class Parameter(Source):
    """A stored tensor, by its name in the checkpoint."""

    name: str


@dataclass(frozen=True)
class Kept(Source):
    """What the batch before left under this name. At first its dynamic axes are empty. It is in no checkpoint."""

    name: str


@dataclass(frozen=True)
class Constant(Source):
    content: bytes  # hashable, unlike an array


@dataclass(frozen=True)
class Positions(Primitive):
    """(size) -> 0, 1, 2, ... along `dim`."""

    dim: Dim

    def infer(self, *operands: Data) -> Data:
        return Data.of([self.dim], "int32")


@dataclass(frozen=True)
class SizeOf(Primitive):
    """(x) -> the extent of `dim` in x, padding included."""

    dim: Dim

    def infer(self, *operands: Data) -> Data:
        return Data((), "int32")


@dataclass(frozen=True)
class Random(Primitive):
    """(seed, a size for each of `dims`) -> draws that follow from the seed and the salt."""

    dims: tuple[Dim, ...]
    distribution: Literal["uniform", "normal", "truncated_normal"]
    salt: int

    def infer(self, *operands: Data) -> Data:
        return Data.of((*operands[0].dims, *self.dims))
