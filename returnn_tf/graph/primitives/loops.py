"""The loop, and the primitives that have a meaning only in its steps.

A loop's body is part of the one graph: it is the nodes that depend on its StepIndex or Carried nodes. Whatever
does not is computed once, outside.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from returnn_tf.graph.node import Loops, Primitive, Wire, apply
from returnn_tf.graph.primitives.layout import Broadcast, Rename
from returnn_tf.tensor import Data, Dim

T = TypeVar("T")


@dataclass(frozen=True)
class StepInput(Primitive):
    loop: Dim

    def loops(self, of_operands: Loops) -> Loops:
        return of_operands | {self.loop}


@dataclass(frozen=True)
class StepIndex(StepInput):
    def infer(self, *operands: Data) -> Data:
        return Data((), "int32")


@dataclass(frozen=True)
class Carried(StepInput):
    """What the step before left under `key`. The axes in `varying` change their size from step to step."""

    key: Hashable
    data: Data
    varying: tuple[Dim, ...] = ()

    def infer(self, *operands: Data) -> Data:
        return self.data


@dataclass(frozen=True)
class Frame(StepInput):
    """(sequence along `loop`) -> its element for this step."""

    def infer(self, *operands: Data) -> Data:
        return operands[0].without(self.loop)


@dataclass(frozen=True)
class LoopOperands(Generic[T]):
    steps: T  # how many, and at least 1. A loop that stops early goes by `live` alone
    live: T  # in each step: the rows of the batch that have not finished. The others keep their carries
    initial: Sequence[T]
    updated: Sequence[T]
    stacked: Sequence[T]

    def flat(self) -> list[T]:
        return [self.steps, self.live, *self.initial, *self.updated, *self.stacked]


@dataclass(frozen=True)
class Loop(Primitive):
    """(LoopOperands) -> the last value of each carry, then each stacked value along `steps`."""

    steps: Dim
    carries: tuple[Carried, ...]
    stops_early: bool  # as soon as no row is live
    may_move_work: bool

    def operands(self, flat: Sequence[T]) -> LoopOperands[T]:
        n = len(self.carries)
        return LoopOperands(flat[0], flat[1], flat[2 : 2 + n], flat[2 + n : 2 + 2 * n], flat[2 + 2 * n :])

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        stacked = (data.with_dims((self.steps, *data.dims)) for data in self.operands(operands).stacked)
        return (*(carry.data for carry in self.carries), *stacked)

    def loops(self, of_operands: Loops) -> Loops:
        return of_operands - {self.steps}


@dataclass(frozen=True)
class WholeLoop:
    """What the sequence form of a primitive needs to know of the loop that it leaves."""

    steps: Dim
    size: Wire
    live: Wire

    def broadcast(self, wire: Wire) -> Wire:
        return wire if self.steps in wire.data.dims else apply(Broadcast((self.steps,)), wire, self.size)


@dataclass(frozen=True)
class Stateful(Primitive):
    """The step form of a recurrence. Its last operands are its own results of the step before."""

    stacks: ClassVar[tuple[bool, ...]]  # for each result: whether the sequence form has it for every step

    def sequence_form(self, loop: WholeLoop, operands: Sequence[Wire]) -> Sequence[Wire]:
        """Gets whole sequences and the initial state. Gives each result for all steps, or else for the last."""
        raise NotImplementedError


@dataclass(frozen=True)
class Append(Stateful):
    """(x, history along `past`) -> the history with x at its end. The history starts empty."""

    past: Dim
    stacks: ClassVar = (True,)

    def infer(self, *operands: Data) -> Data:
        x, history = operands
        return history.including(x.dims)

    def sequence_form(self, loop: WholeLoop, operands: Sequence[Wire]) -> Sequence[Wire]:
        # Every step gets the whole sequence. The lengths of `past` hide the future from it.
        return [apply(Rename(((loop.steps, self.past),)), loop.broadcast(operands[0]))]


@dataclass(frozen=True)
class Backtrack(Primitive):
    """(for each step and place in the beam, the place it came from) -> where each final hypothesis was at each step."""

    steps: Dim
    beam: Dim

    def infer(self, *operands: Data) -> Data:
        return operands[0]
