"""Closing a traced step into a loop, and reading its results from outside."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.primitives.layout import Gather, Slice
from returnn_tf.graph.primitives.loops import Backtrack, Carried, Loop, LoopOperands
from returnn_tf.graph.primitives.sources import SizeOf
from returnn_tf.graph.step import LENGTH, SCORES, Step
from returnn_tf.graph.value import Beam, Extent, Value, bind


class FinishedLoop:
    """The loop around a settled step. Any of `visible` can be stacked; a pass drops what is never read."""

    def __init__(self, step: Step, visible: Iterable[Value], *, include_eos: bool, may_move_work: bool) -> None:
        self.step, shape = step, step.shape
        sources = self._sources()
        wanted = [part for x in visible for part in self._parts(x)] + ([] if sources is None else [sources])
        self._outgoing = {x: step.outgoing(x) for x in wanted}
        carries = [x.wire.node.op for x in step.carried.values() if isinstance(x.wire.node.op, Carried)]
        operands = LoopOperands(
            shape.extent.size.wire,
            step.live[0].wire,
            [step.fitted_initial(key).wire for key in step.carried],
            [step.updated.get(key, carried).wire for key, carried in step.carried.items()],
            [x.wire for x in self._outgoing.values()],
        )
        op = Loop(shape.steps, tuple(carries), shape.open_ended, may_move_work and not shape.open_ended)
        outputs = Node(op, operands.flat()).outputs
        self._last = dict(zip(step.carried, outputs, strict=False))
        self._stacked = dict(zip(self._outgoing, outputs[len(carries) :], strict=True))
        self._results: dict[Value, Value] = {}

        self.beam: Beam | None = None
        if step.beam is not None and sources is not None:
            self.beam = self._final_beam(step.beam, include_eos)
            self._places = bind(Backtrack(shape.steps, self.beam.dim), self._raw_stack(sources))
        self.time = self._time()

    def stack(self, x: Value) -> Value:
        """A value of the step, for all steps. Under a beam it follows each final hypothesis back through time."""
        if x not in self._results:
            self._results[x] = self._stack(x)
        return self._results[x]

    def last(self, key: Hashable) -> Value:
        """A carry after each sequence's own last step."""
        carried = self.step.carried[key]
        value = Value(self._last[key], carried.extents, carried.beam)
        if self.step.beam is None or carried.beam is None:
            return value
        return replace(ops.rename(bare(value), {carried.beam.dim: self.step.beam.dim}), beam=self.beam)

    def _parts(self, x: Value) -> Iterator[Value]:
        yield x
        if x.logits is not None:
            yield x.logits
        yield from (e.lengths for e in x.extents.values() if e.lengths is not None and self.step.varies(e.lengths))

    def _sources(self) -> Value | None:
        """For each hypothesis after the step, its place before. A sequence that has finished keeps its order."""
        beam, incoming = self.step.beam, self.step.incoming
        if beam is None or incoming is None or (sources := beam.sources_in(incoming)) is None:
            return None
        return ops.where(self.step.live[0], sources, ops.positions(beam.dim))

    def _final_beam(self, last: Beam, include_eos: bool) -> Beam:
        assert self.step.incoming is not None
        names = {self.step.incoming.dim: last.dim}
        scores = ops.rename(self.last(SCORES), names)
        if self.step.normalizes_scores:
            longest = self.step.shape.limit
            if self.step.shape.open_ended:
                longest = ops.reduce(self.last(LENGTH), "max", [last.dim])
            scores = scores / ops.cast(ops.maximum(longest + int(not include_eos), 1), "float32")
        return Beam(last.dim, scores)

    def _time(self) -> Extent:
        shape = self.step.shape
        if not shape.open_ended and shape.frames is not None:
            return shape.frames
        lengths = self.last(LENGTH)
        return Extent(shape.time, ops.maximum(ops.reduce(lengths, "max", lengths.dims), 0), lengths)

    def _raw_stack(self, x: Value) -> Value:
        outgoing, wire, steps = self._outgoing[x], self._stacked[x], self.step.shape.steps
        extents = {**outgoing.extents, steps: Extent(steps, _size_of(wire, self.step))}
        outer = tuple(mask for mask in x.live if mask is not self.step.live[0])
        return Value(wire, extents, outgoing.beam if self.step.beam is None else None, outer)

    def _stack(self, x: Value) -> Value:
        steps, time = self.step.shape.steps, self.time
        stacked = self._raw_stack(x)
        if self.beam is not None:
            traced = bind(Gather(self.beam.dim), ops.broadcast(stacked, [self.beam.dim]), self._places)
            stacked = replace(ops.view(traced, stacked.data.including(traced.dims)), beam=self.beam)
        for dim, extent in x.extents.items():
            if self.step.varies(extent.size):
                raise UserError(
                    f"The axis {dim} of {x.data} has another size at each step, so steps cannot be stacked."
                )
            if dim == time.dim or self.step.varies(extent.lengths):
                lengths = self.stack(extent.counts) if self.step.varies(extent.lengths) else extent.lengths
                stacked = ops.rename(stacked, {dim: Extent(dim.copy("inner"), extent.size, lengths)})
        stacked = bind(Slice(steps, time.dim), stacked, time.size, new=[time])
        stacked = ops.reverse(stacked, time.dim) if self.step.shape.reverse else stacked
        stacked = ops.view(stacked, replace(stacked.data, time=time.dim, feature=x.data.feature))
        logits = None if x.logits is None else self.stack(x.logits)
        return replace(stacked, logits=logits, is_log_softmax=x.is_log_softmax)


def _size_of(stacked: Wire, step: Step) -> Value:
    return Value(apply(SizeOf(step.shape.steps), stacked))
