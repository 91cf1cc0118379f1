"""Sliding windows. They see their operand whole and pad nothing: `ops.windows` places them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Sliding:
    """How a window moves along `dim`, to give `out`."""

    dim: Dim
    out: Dim
    size: int
    stride: int
    dilation: int


@dataclass(frozen=True)
class Convolve(Primitive):
    """(x, filter) -> the correlation."""

    slidings: tuple[Sliding, ...]
    channels: Dim
    filter_dims: tuple[Dim, ...]  # a tap axis for each sliding, the channels of one group, and those of the result
    groups: int
    shared_operands: ClassVar = (1,)

    def infer(self, *operands: Data) -> Data:
        rest = operands[0].renamed({sliding.dim: sliding.out for sliding in self.slidings}).without(self.channels)
        return rest.with_dims((*rest.dims, self.filter_dims[-1])).with_feature(self.filter_dims[-1])


@dataclass(frozen=True)
class Pool(Primitive):
    slidings: tuple[Sliding, ...]
    mode: Literal["max", "avg"]

    def infer(self, *operands: Data) -> Data:
        return operands[0].renamed({sliding.dim: sliding.out for sliding in self.slidings})
