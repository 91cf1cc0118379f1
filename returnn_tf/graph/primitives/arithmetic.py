"""Elementwise functions, reductions and products."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
_REAL_PARTS = {"complex64": "float32", "complex128": "float64"}

Reduction = Literal["sum", "prod", "max", "min", "logsumexp", "any", "all", "argmax", "argmin"]


@dataclass(frozen=True)
class Elementwise(Primitive):
    """A function of broadcast operands, by its name in `tf.math` or `tf.nn`."""

    name: str

    def infer(self, *operands: Data) -> Data:
        out, first = Data.broadcast(*operands), operands[0]
        if self.name in COMPARISONS or self.name.startswith("is_"):
            return out.with_dtype("bool")
        if self.name in ("abs", "real", "imag", "angle"):
            return out.with_dtype(_REAL_PARTS.get(first.dtype, first.dtype))
        return out.with_dtype(first.dtype, next((x.sparse for x in operands if x.sparse), None))


@dataclass(frozen=True)
class Select(Primitive):
    """(condition, a, b) -> a where the condition holds, else b. No value or gradient of the other gets through."""

    def infer(self, *operands: Data) -> Data:
        condition, a, b = operands
        return Data.broadcast(a, b, condition).with_dtype(a.dtype, a.sparse or b.sparse)


@dataclass(frozen=True)
class Cast(Primitive):
    dtype: str

    def infer(self, *operands: Data) -> Data:
        return operands[0].with_dtype(self.dtype, operands[0].sparse if "int" in self.dtype else None)


@dataclass(frozen=True)
class Reduce(Primitive):
    mode: Reduction
    dims: tuple[Dim, ...]

    def infer(self, *operands: Data) -> Data:
        out = operands[0].without(*self.dims)
        return out.with_dtype("int32", self.dims[0]) if self.mode.startswith("arg") else out


@dataclass(frozen=True)
class Softmax(Primitive):
    dim: Dim
    log: bool = False

    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class Standardize(Primitive):
    """(x) -> (x - mean) / sqrt(variance + epsilon), over static axes."""

    dims: tuple[Dim, ...]
    epsilon: float

    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class CumulativeSum(Primitive):
    dim: Dim
    reverse: bool = False

    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class TopK(Primitive):
    """(x) -> the largest values along `dim`, best first along `out`, and their indices. The earlier wins a tie."""

    dim: Dim
    out: Dim

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        values = operands[0].renamed({self.dim: self.out})
        return values, values.with_dtype("int32", self.dim)


@dataclass(frozen=True)
class Dot(Primitive):
    """(a, b) -> the sum of products over `dims`."""

    dims: tuple[Dim, ...]

    def infer(self, *operands: Data) -> Data:
        a, b = operands
        shared = [dim for dim in a.dims if dim in b.dims]
        order = sorted(dict.fromkeys((*a.dims, *b.dims)), key=lambda dim: not (dim.is_batch or dim in shared))
        return Data((), a.dtype, time=a.time or b.time).with_dims(dim for dim in order if dim not in self.dims)


@dataclass(frozen=True)
class Linear(Primitive):
    """(x, weights [dim, out], bias [out] if `biased`, valid if given) -> x @ weights + bias.

    Rows where `valid` is false may be skipped: they are then zero.
    """

    dim: Dim
    out: Dim
    biased: bool

    @property
    def shared_operands(self) -> tuple[int, ...]:  # type: ignore[override]
        return (1, 2) if self.biased else (1,)

    def infer(self, *operands: Data) -> Data:
        x, valid = operands[0], operands[2 + self.biased :]
        x = x.including(dim for mask in valid for dim in mask.dims)
        return x.without(self.dim).with_dims((*x.without(self.dim).dims, self.out)).with_feature(self.out)


@dataclass(frozen=True)
class RequireEqual(Primitive):
    """(x, a, b) -> x. Stops the run if a and b differ. The message has a {} for each of them."""

    message: str

    def infer(self, *operands: Data) -> Data:
        return operands[0]
