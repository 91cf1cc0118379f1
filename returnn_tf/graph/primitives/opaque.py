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
    """(each of `arguments`, the lengths of each of `ragged`, the mask of live rows in each enclosing loop)
    -> (`out`, the lengths of each of `measured`).

    Moved out of a loop, the code sees the steps as one more axis, as it does in RETURNN.
    """

    code: Callable[[list[Argument], Data], Argument]
    arguments: tuple[Data, ...]
    ragged: tuple[tuple[int, Dim], ...]  # an argument's number, and an axis of it
    out: Data
    measured: tuple[Dim, ...]
    place: Place
    fixed_axes: bool  # the code was rehearsed with these axes, and may do other things with one more

    @property
    def shared_operands(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(len(self.arguments))) if self.fixed_axes else ()

    def steps(self, operands: Sequence[Data]) -> list[Dim]:
        """The axes that leaving loops has added."""
        traced = {dim for data in self.arguments for dim in data.dims}
        return list(dict.fromkeys(dim for x in operands for dim in x.own_axes if dim not in traced))

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        lengths = Data.of([dim for dim in self.out.dims if dim.is_batch], "int32")
        return self.out.including(self.steps(operands)), *[lengths] * len(self.measured)
