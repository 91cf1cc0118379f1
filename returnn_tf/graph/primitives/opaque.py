"""Code from a config, which the compiler runs but cannot see into."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from returnn_tf.errors import Place
from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Argument:
    """A real tensor for config code, with its axes in the order of `data`, and any beam merged into the batch."""

    tensor: Any
    data: Data
    lengths: Mapping[Dim, Any]


@dataclass(frozen=True)
class Opaque(Primitive):
    """(each of `arguments`, the lengths of each of `ragged`, the mask of live rows in each enclosing loop) -> `out`.

    Moved out of a loop, the code sees the steps as one more axis, as it does in RETURNN.
    """

    code: Callable[[Sequence[Argument], Data], Any]
    arguments: tuple[Data, ...]
    ragged: tuple[Dim, ...]
    out: Data
    place: Place

    def steps(self, operands: Sequence[Data]) -> list[Dim]:
        """The axes that leaving loops has added."""
        traced = {dim for data in self.arguments for dim in data.dims}
        return list(dict.fromkeys(dim for x in operands for dim in x.own_axes if dim not in traced))

    def infer(self, *operands: Data) -> Data:
        beams = [dim for x in operands for dim in x.dims if dim.kind == "beam"]
        return self.out.including([*beams, *self.steps(operands)])
