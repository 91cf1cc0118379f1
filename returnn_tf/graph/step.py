"""One step of a loop, while it is traced.

The type of a carry is not known before the step has been traced, and the step may read it before it makes it. So a
loop is traced again and again, each time with the types that the last trace found, until `settle` finds no change.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.matching import Matching
from returnn_tf.graph.node import apply
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.primitives.layout import Slice
from returnn_tf.graph.primitives.loops import Append, Carried, Frame, StepIndex
from returnn_tf.graph.primitives.outside import Decided
from returnn_tf.graph.primitives.sources import SizeOf
from returnn_tf.graph.value import Beam, Extent, Value, bind, constant
from returnn_tf.tensor import Data, Dim

SCORES, ENDED, LENGTH = ("beam", "scores"), ("end", "flags"), ("end", "length")


@dataclass(frozen=True)
class LoopShape:
    """How long a loop runs."""

    steps: Dim  # names the loop. Its own, as a step may see the time axis of the result whole
    batch: Extent
    limit: Value  # the most steps for each sequence
    frames: Extent | None  # the axis that it runs over, if any
    time: Dim  # the axis of its results
    open_ended: bool  # the lengths of its results are found by running it
    reverse: bool = False  # the first step gets each sequence's last frame
    reverse_decisions: bool = False  # a decoder gets the step's choices last first

    @functools.cached_property
    def extent(self) -> Extent:
        """There is always one step, as a stack of none would have no shape. It may be padding for every sequence."""
        return Extent(self.steps, ops.maximum(self.limit if self.frames is None else self.frames.size, 1))


@dataclass
class LoopTypes:
    """What one trace tells the next."""

    examples: dict[Hashable, Value] = field(default_factory=dict)  # a value of each carry's type
    beam: Dim | None = None  # of the beam that comes into a step


class Step:
    def __init__(self, shape: LoopShape, types: LoopTypes) -> None:
        self.shape, self.types = shape, types
        self.carried: dict[Hashable, Value] = {}
        self.initial: dict[Hashable, Value] = {}
        self.updated: dict[Hashable, Value] = {}
        self.normalizes_scores = False
        self.incoming: Beam | None = None
        self.live: tuple[Value, ...] = ()
        if types.beam is not None:
            start = ops.start_beam(shape.batch, types.beam)
            self.incoming = Beam(types.beam, self.state(SCORES, start.bare_scores))
        self.beam = self.incoming  # the newest

        index = Value(apply(StepIndex(shape.steps)))
        running = ops.broadcast(index < shape.limit, [shape.batch])
        self.ended = self.state(ENDED, ops.fill(False, [shape.batch], "bool")) if shape.open_ended else None
        if self.ended is not None:
            ended = self.ended
            if self.incoming is not None and ended.beam is self.incoming:
                ended = ops.reduce(bare(ended), "all", [self.incoming.dim])
            running = running & ~ended
        self.live = (running,)
        self.index = replace(index, live=self.live)

    def varies(self, x: Value | None) -> bool:
        return x is not None and self.shape.steps in x.wire.node.loops

    def frame(self, x: Value, time: Dim, name: str) -> Value:
        """This step's frame of a sequence from outside."""
        frames = self.shape.frames
        if frames is None:
            return ops.gather(x, self.index, time, outside=0)
        x = ops.match_dim(x, time, frames, f"{name} and the axis that the loop runs over")
        x = ops.reverse(x, frames.dim) if self.shape.reverse else x
        steps = self.shape.extent
        frame = bind(Frame(steps.dim), bind(Slice(frames.dim, steps.dim), x, steps.size, new=[steps]))
        return replace(frame, live=frame.live + self.live)

    def previous(self, key: Hashable, example: Value | None = None) -> Value | None:
        """What the step before left under the key. None if neither an earlier trace nor the example tells its type."""
        if key not in self.carried:
            example = self.types.examples.get(key, example)
            if example is None:
                return None
            self.carried[key] = self._receive(key, ops.broadcast(example, [self.shape.batch]))
        return self.carried[key]

    def state(self, key: Hashable, initial: Value) -> Value:
        """Like `previous`, for a carry whose initial value is at hand. `update` gives its next value."""
        self.initial[key] = initial
        value = self.previous(key, initial)
        assert value is not None
        return value

    def keep_last(self, key: Hashable, value: Value) -> None:
        """After `settle`: adds a carry that no step reads, to have the value of each sequence's last step."""
        if not self._varying(value):
            self.updated[key] = self._send(value)
            self.carried[key] = self._receive(key, self.updated[key])
            self.initial[key] = constant(0, dtype=value.dtype)

    def update(self, key: Hashable, value: Value, gate: Value | None = None) -> None:
        """Where the gate is false, the carry stays as it was."""
        if gate is not None and key in self.carried:
            old, value = Matching().align([self.carried[key], value])
            value = ops.where(gate, value, old)
        self.updated[key] = value
        for dim in self._varying(value):
            self.initial[key, dim] = constant(0)
            self.updated[key, dim] = value.extent(dim).counts

    def history(self, key: Hashable, x: Value, past: Dim, before: Dim | None = None) -> Value:
        """x of this step and of all before it, along `past`."""
        at = x.dims.index(before) if before else len(x.dims) - len(x.data.own_axes)
        axes = [x.extent(dim) for dim in x.dims[:at] if dim.kind != "beam"] + [Extent(past, constant(0))]
        empty = ops.fill(0, axes + [x.extent(dim) for dim in x.dims[at:] if dim.kind != "beam"], x.dtype)
        count = replace(self.index, live=()) + 1
        grown = bind(Append(past), x, self.state(key, empty), new=[Extent(past, count, count)])
        self.update(key, grown)
        return ops.view(grown, x.data.with_dims(grown.dims))

    def search_beam(self) -> Beam:
        """The beam that a choice in this step continues."""
        if self.beam is None:
            self.beam = ops.start_beam(self.shape.batch, Dim.keyed((self.shape.steps, "start"), "beam", 1, "beam"))
        return self.beam

    def decided(self, name: str, classes: Dim, scores: Value | None) -> Value:
        """The label that a decoder picks in this step."""
        batch = self.shape.batch
        op = Decided(self.shape.steps, name, Data((batch.dim,), "int32", classes), self.shape.reverse_decisions)
        operands = [] if scores is None else [ops.broadcast(scores, [batch]).wire]
        return Value(apply(op, *operands), {batch.dim: batch}, live=self.live)

    def end(self, flag: Value | None, *, include_eos: bool) -> None:
        """Closes the step of an open-ended loop. A hypothesis ends where the flag holds."""
        assert self.ended is not None
        ended = self.ended if flag is None else self.ended | flag
        if self.beam is not None:
            ended = ended | (self.beam.scores <= float("-inf"))
        length = self.state(LENGTH, ops.fill(0, [self.shape.batch], "int32"))
        self.update(LENGTH, length + ops.cast(~(self.ended if include_eos else ended), "int32"))
        self.update(ENDED, ended)

    def settle(self) -> list[Hashable]:
        """Records the types that this trace found. Returns the carries that it read under another type."""
        changed: list[Hashable] = []
        if self.beam is not None:
            incoming = Dim.keyed((self.shape.steps, "beam"), "beam", self.beam.dim.size, "beam")
            if incoming != self.types.beam:
                # Every carry that has the old beam is out of date.
                changed.append(SCORES)
                self.types.examples.pop(SCORES, None)
            self.types.beam = incoming
            self.updated[SCORES] = self.beam.scores
        for key, value in self.updated.items():
            value = self.updated[key] = self._send(value)
            fitted = self._fit(value, self.carried[key]) if key in self.carried else value
            if fitted is None or key not in self.types.examples:
                self.types.examples[key] = value
            if fitted is None:
                changed.append(key)
            else:
                self.updated[key] = fitted
        return changed

    def outgoing(self, x: Value) -> Value:
        """x as the step leaves it: for each live row, and in the order of the last beam."""
        running = self.live[0]
        x = ops.broadcast(x, [self.shape.batch])
        if running.beam is not None and x.beam is None:
            return replace(ops.broadcast(x, [running.beam.dim]), beam=running.beam)
        return x if self.beam is None else self.beam.adopt(x)

    def _send(self, x: Value) -> Value:
        x = self.outgoing(x)
        if self.beam is None or x.beam is None:
            return x
        assert self.types.beam is not None
        return ops.rename(bare(x), {self.beam.dim: self.types.beam})

    def _receive(self, key: Hashable, example: Value) -> Value:
        data, beam = example.data, example.beam
        if self.incoming is not None and beam is None:
            beams = {dim: self.incoming.dim for dim in data.dims if dim.kind == "beam"}
            data, beam = data.renamed(beams), self.incoming if beams else None
        varying = self._varying(example)
        wire = apply(Carried(self.shape.steps, key, data, varying))
        extents = {**example.extents, self.shape.batch.dim: self.shape.batch}
        for dim in varying:
            extents[dim] = Extent(dim, Value(apply(SizeOf(dim), wire)), self.previous((key, dim)))
        return Value(wire, extents, beam, self.live)

    def _varying(self, x: Value) -> tuple[Dim, ...]:
        own = ((dim, extent) for dim, extent in x.extents.items() if not dim.is_batch)
        return tuple(dim for dim, extent in own if self.varies(extent.size) or self.varies(extent.lengths))

    def _fit(self, x: Value, carried: Value) -> Value | None:
        """x under the type of the carry. None if it has another."""
        for dim, target in Matching().pairs(x.data, carried.data).items():
            x = ops.match_dim(x, dim, carried.extent(target), "A value and its value of the step before")
        classes = [data.sparse and data.sparse.size for data in (x.data, carried.data)]
        same = set(x.dims) == set(carried.dims) and x.dtype == carried.dtype and classes[0] == classes[1]
        return x if same and set(self._varying(x)) == set(self._varying(carried)) else None

    def fitted_initial(self, key: Hashable) -> Value:
        """The initial value of a carry, with all the axes of its type. Those that vary start empty."""
        x, carried = self.initial[key], self.carried[key]
        if self.varies(x):
            raise UserError("An initial value cannot come from a layer of the same loop. Name one outside, with base:.")
        for dim, target in Matching().pairs(x.data, carried.data).items():
            x = ops.match_dim(x, dim, carried.extent(target), "An initial value and its layer")
        if not set(x.dims) <= set(carried.dims):
            raise UserError(f"The initial value {x.data} does not fit the value that it stands for, {carried.data}.")
        varying = self._varying(carried)
        extents = [Extent(dim, constant(0)) if dim in varying else carried.extent(dim) for dim in carried.dims]
        return ops.broadcast(ops.cast(x, carried.dtype), extents)
