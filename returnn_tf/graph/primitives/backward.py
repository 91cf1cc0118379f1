"""Primitives that pass a value on, and change the gradient that comes back."""

from __future__ import annotations

from dataclasses import dataclass

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Backward(Primitive):
    def infer(self, *operands: Data) -> Data:
        return operands[0]


@dataclass(frozen=True)
class ScaleGradient(Backward):
    """g becomes scale * g + shift * sum(|g| over `summed`), kept within max(|g| over `limited`)."""

    scale: float
    shift: float
    summed: Dim | None  # without it, the shift is added as it is
    limited: Dim | None


@dataclass(frozen=True)
class FilterGradient(Backward):
    """g becomes zero along all of `dims`, if the square of any element there reaches the threshold."""

    threshold: float
    dims: tuple[Dim, ...]
