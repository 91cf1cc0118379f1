"""Primitives that move elements, and compute nothing."""

from __future__ import annotations

from dataclasses import dataclass, replace

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class View(Primitive):
    """The same tensor under another template: other order of axes, roles or classes."""

    data: Data

    def infer(self, *operands: Data) -> Data:
        return self.data.including(operands[0].dims)


@dataclass(frozen=True)
class Rename(Primitive):
    names: tuple[tuple[Dim, Dim], ...]

    def infer(self, *operands: Data) -> Data:
        return operands[0].renamed(dict(self.names))


@dataclass(frozen=True)
class Broadcast(Primitive):
    """(x, a size for each of `dims`) -> x, repeated along those that it lacks."""

    dims: tuple[Dim, ...]

    def infer(self, *operands: Data) -> Data:
        return operands[0].including(self.dims)


@dataclass(frozen=True)
class Slice(Primitive):
    """(x, size) -> out[i] = x[start + i * step], or `fill` where that lies outside x. So it also pads."""

    dim: Dim
    out: Dim
    start: int = 0
    step: int = 1
    fill: float = 0

    def infer(self, *operands: Data) -> Data:
        return operands[0].renamed({self.dim: self.out})


@dataclass(frozen=True)
class Concat(Primitive):
    """Joins each operand's axis in `dims` to `out`, padding and all. The other axes broadcast."""

    dims: tuple[Dim, ...]
    out: Dim

    def infer(self, *operands: Data) -> Data:
        return Data.broadcast(*(x.renamed({dim: self.out}) for x, dim in zip(operands, self.dims, strict=True)))


@dataclass(frozen=True)
class Gather(Primitive):
    """(x, index) -> x at that index of `dim`. Other axes that both have are matched up."""

    dim: Dim

    def infer(self, *operands: Data) -> Data:
        x, index = operands
        new = [dim for dim in index.dims if dim == self.dim or dim not in x.dims]
        batch = [dim for dim in new if dim.is_batch and not self.dim.is_batch]
        return x.spliced(self.dim, [dim for dim in new if dim not in batch]).including(batch)


@dataclass(frozen=True)
class Merge(Primitive):
    """Flattens `dims`, the last running fastest, padding and all."""

    dims: tuple[Dim, ...]
    out: Dim

    def infer(self, *operands: Data) -> Data:
        x = operands[0]
        first = min(self.dims, key=x.dims.index)
        if x.feature in self.dims and not self.out.dynamic:
            x = x.with_feature(self.out)
        elif x.time in self.dims:
            x = replace(x, time=self.out)
        order = [self.out if dim == first else dim for dim in x.dims if dim == first or dim not in self.dims]
        return x.with_dims(order)


@dataclass(frozen=True)
class Split(Primitive):
    """(x, a size for each of `outs`) -> the inverse of Merge."""

    dim: Dim
    outs: tuple[Dim, ...]

    def infer(self, *operands: Data) -> Data:
        x = operands[0]
        out = x.spliced(self.dim, self.outs)
        return out.with_feature(self.outs[-1]) if x.feature == self.dim and self.outs else out
