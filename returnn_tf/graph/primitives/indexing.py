"""Primitives that find positions, or write to them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class SearchSorted(Primitive):
    """(edges, values) -> how many edges along `dim` are below each value. With "right", equal ones count too."""

    dim: Dim
    side: Literal["left", "right"]

    def infer(self, *operands: Data) -> Data:
        edges, values = operands
        return values.including(edges.without(self.dim).dims).with_dtype("int32")


@dataclass(frozen=True)
class ScatterAdd(Primitive):
    """(x, index, size) -> out[i] is the sum of x over the places of `dim` whose index is i. Others are dropped."""

    dim: Dim
    out: Dim

    def infer(self, *operands: Data) -> Data:
        x, index, _ = operands
        return x.including(index.dims).renamed({self.dim: self.out})


@dataclass(frozen=True)
class Ranking(Primitive):
    """(x, size) -> along `out`, the places of that many of the largest entries of `dim`. The earlier wins a tie."""

    dim: Dim
    out: Dim

    def infer(self, *operands: Data) -> Data:
        return operands[0].renamed({self.dim: self.out}).with_dtype("int32")
