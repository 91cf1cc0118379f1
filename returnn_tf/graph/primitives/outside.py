"""Values that the program around an exported graph supplies."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from returnn_tf.graph.primitives.loops import StepInput
from returnn_tf.graph.primitives.sources import Source
from returnn_tf.tensor import Data


@dataclass(frozen=True)
class Given(Source):
    """An input of one part of a decoder, by its name."""

    name: str


@dataclass(frozen=True)
class Decided(StepInput):
    """(log probabilities, if any) -> the label that a decoder picks."""

    name: str
    data: Data
    listed_backwards: bool  # among the choices of its step

    def infer(self, *operands: Data) -> Data:
        return self.data


@dataclass(frozen=True, eq=False)
class StateLengths(Source):
    """For each row, how much of the end of a layer's kept state is real. The config gives a tensor, or a function."""

    scope: str
    tensor: Any
