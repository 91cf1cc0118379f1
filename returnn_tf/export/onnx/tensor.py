"""An ONNX tensor whose axes have names. As in the backend, its layout is whatever was cheapest to produce."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from returnn_tf.export.onnx.builder import Builder, Size
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Named:
    builder: Builder
    tensor: str
    dims: tuple[Dim, ...]
    dtype: str

    @property
    def data(self) -> Data:
        return Data(self.dims, self.dtype)

    def like(self, tensor: str, dims: Iterable[Dim] | None = None, dtype: str | None = None) -> Named:
        return Named(self.builder, tensor, self.dims if dims is None else tuple(dims), dtype or self.dtype)

    def renamed(self, old: Dim, new: Dim) -> Named:
        return self.like(self.tensor, (new if dim == old else dim for dim in self.dims))

    def cast(self, dtype: str) -> Named:
        return self if dtype == self.dtype else self.like(self.builder.cast(self.tensor, dtype), dtype=dtype)

    def number(self, value: float) -> np.ndarray:
        return np.array(value).astype(self.dtype)

    def size(self, dim: Dim) -> Size:
        return self.builder.size(self.tensor, self.dims.index(dim)) if dim.size is None else dim.size

    def others(self, *dims: Dim) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim not in dims)

    def laid_out(self, order: Sequence[Dim]) -> str:
        """In that order, with size 1 for the axes that it lacks."""
        tensor, permutation = self.tensor, [self.dims.index(dim) for dim in order if dim in self.dims]
        assert len(permutation) == len(self.dims), f"{self.dims} does not fit into {order}"
        if permutation != sorted(permutation):
            tensor = self.builder.op("Transpose", tensor, perm=permutation)
        missing = [axis for axis, dim in enumerate(order) if dim not in self.dims]
        return self.builder.op("Unsqueeze", tensor, missing) if missing else tensor

    def broadcastable(self, order: Sequence[Dim]) -> str:
        """Like `laid_out`, less the leading axes that ONNX adds by itself."""
        return self.laid_out(order[min(map(order.index, self.dims), default=len(order)) :])

    def expanded(self, order: Sequence[Dim], *donors: Named) -> Named:
        """In that order, repeated along the axes that it lacks. Their sizes come from the donors."""
        tensor = self.laid_out(order)
        if len(order) > len(self.dims):
            sizes = [1 if dim in self.dims else size_among(donors, dim) for dim in order]
            tensor = self.builder.op("Expand", tensor, sizes)
        return self.like(tensor, order)

    def grouped(self, *groups: Sequence[Dim]) -> str:
        """With one axis for each group of axes."""
        tensor = self.laid_out([dim for group in groups for dim in group])
        if all(len(group) == 1 for group in groups):
            return tensor
        return self.builder.reshape(tensor, [self._product(group) for group in groups])

    def ungrouped(self, tensor: str, groups: Sequence[Sequence[Dim]], *donors: Named) -> Named:
        """The inverse of `grouped`, for another tensor."""
        dims = [dim for group in groups for dim in group]
        if any(len(group) != 1 for group in groups):
            tensor = self.builder.reshape(tensor, [size_among((self, *donors), dim) for dim in dims])
        return self.like(tensor, dims)

    def padded(self, dim: Dim, before: Size, after: Size, fill: float = 0) -> Named:
        if before == after == 0:
            return self
        return self.like(
            self.builder.op("Pad", self.tensor, [before, after], self.number(fill), [self.dims.index(dim)])
        )

    def at_least_one(self, dim: Dim, fill: float = 0) -> Named:
        """With one frame if the axis is empty, for the ops that refuse an empty one."""
        return self.padded(dim, 0, excess(self.builder, 1, self.size(dim)), fill)

    def as_size(self, dim: Dim) -> Size:
        """What a `size` operand says of the axis."""
        if dim.size is not None:
            return dim.size
        largest = self.builder.op("ReduceMax", self.tensor, keepdims=0) if self.dims else self.tensor
        return self.builder.op("Max", self.builder.cast(largest, "int64"), [0])

    def _product(self, dims: Sequence[Dim]) -> Size:
        product: Size = math.prod(dim.size for dim in dims if dim.size is not None)
        for dim in (dim for dim in dims if dim.dynamic):
            product = times(self.builder, product, self.size(dim))
        return product


def size_among(tensors: Iterable[Named], dim: Dim) -> Size:
    return next(x for x in tensors if dim in x.dims).size(dim) if dim.size is None else dim.size


def times(builder: Builder, a: Size, b: Size) -> Size:
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    return b if a == 1 else a if b == 1 else builder.op("Mul", [a], [b])


def plus(builder: Builder, a: Size, b: int) -> Size:
    return a + b if isinstance(a, int) else builder.op("Add", a, [b]) if b else a


def excess(builder: Builder, a: Size, b: Size) -> Size:
    """max(a - b, 0)"""
    if isinstance(a, int) and isinstance(b, int):
        return max(a - b, 0)
    return builder.op("Max", builder.op("Sub", [a], [b]), [0])


def joint_order(tensors: Sequence[Named]) -> tuple[Dim, ...]:
    """A layout for all their axes, in which the one with the most needs no transposing."""
    widest = max(tensors, key=lambda x: len(x.dims))
    missing = dict.fromkeys(dim for x in tensors for dim in x.others(*widest.dims))
    return (
        *(dim for dim in missing if dim.kind != "feature"),
        *widest.dims,
        *(d for d in missing if d.kind == "feature"),
    )
