"""Builds the graph of one call, from the graph of whole sequences and its analysis.

A flow is read in a window on each of its time axes. Positions count from the start of the sequence and lengths are
those so far, so every mask of the whole graph still does its job.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

from returnn_tf.export.portable.function import Function
from returnn_tf.export.streaming.analysis import Analysis, span_of
from returnn_tf.export.streaming.counts import FRAMES
from returnn_tf.export.streaming.facts import NotCausal, body_of, operands_of
from returnn_tf.export.streaming.positions import Band, constant_in
from returnn_tf.export.streaming.windows import Clock, Window, dense, largest, renamed, run, take
from returnn_tf.graph import ops
from returnn_tf.graph.node import Node, Primitive, Wire, apply
from returnn_tf.graph.primitives.arithmetic import CumulativeSum, Reduce, RequireEqual, Select, Softmax
from returnn_tf.graph.primitives.layout import Broadcast, Concat, Gather, Merge, Rename, Slice, Split, View
from returnn_tf.graph.primitives.loops import Frame, Loop, LoopOperands, StepIndex
from returnn_tf.graph.primitives.sequences import Lstm
from returnn_tf.graph.primitives.sources import Positions, SizeOf, Stream
from returnn_tf.graph.primitives.windows import Convolve, Pool
from returnn_tf.graph.value import Value, constant
from returnn_tf.tensor import BATCH, Data, Dim

Windows = Mapping[Dim, Window]


class Chunk:
    def __init__(self, analysis: Analysis, whole: Function) -> None:
        self.analysis, self.flows, self.owners = analysis, analysis.flows, whole.owners
        streams = [node.op for node in whole.nodes if isinstance(node.op, Stream) and node.op.axis is not None]
        self.clock = Clock(apply(min(streams, key=lambda op: (op.key != "data", op.key))))
        self.next_state = self.clock.next_state
        self._fixed: dict[Wire, Wire] = {}
        self._read: dict[Hashable, Value] = {}
        self._of_positions: set[Wire] = set()  # flows that read no input, and so can be computed in any window
        # In this order no read has far to go, however deep the network is.
        for node in whole.nodes:
            if not node.loops:
                self._prepare(node)

    def output(self, wire: Wire) -> Wire:
        """The new frames of a result, or their number."""
        clock = self.clock
        if wire in self.analysis.counts:
            x = clock.lengths(clock.newly(self.analysis.counts[wire].as_length()))
        else:
            x = self.read(wire, windows := self._newly(wire))
            for dim, window in windows.items():
                x = run(Slice(dim, dim), x, largest(clock.lengths(window), 0))
        return apply(View(wire.data), clock.for_each_row(x).wire)

    def read(self, wire: Wire, windows: Windows) -> Value:
        if wire in self.analysis.counts:
            return self.clock.after(self.analysis.counts[wire])
        if wire not in self.flows:
            return dense(self._fixed[wire])
        windows = {dim: windows[dim] for dim in self.flows[wire]}
        if (key := (wire, *windows.values())) not in self._read:
            if windows != self._newly(wire) and self._is_kept(wire):
                ((dim, window),), new = windows.items(), self.read(wire, self._newly(wire))
                self._require_static(wire.node, new.data.without(dim))
                role = self._role(wire.node, "past")
                self._read[key] = self.clock.recall(new, dim, self.flows[wire][dim].ready, window, role)
            else:
                results = zip(wire.node.outputs, self._compute(wire.node, windows), strict=True)
                self._read.update(((output, *windows.values()), dense(result)) for output, result in results)
        return self._read[key]

    def _newly(self, wire: Wire) -> Windows:
        return {dim: self.clock.newly(progress.ready) for dim, progress in self.flows.get(wire, {}).items()}

    def _prepare(self, node: Node) -> None:
        flows = [wire for wire in node.outputs if wire in self.flows]
        if not flows and Wire(node) not in self.analysis.counts and node not in self.analysis.along_time:
            new = {wire: self.read(wire, self._newly(wire)).wire for wire in _read_from_outside(node)}
            self._fixed.update(zip(node.outputs, _copied(node, new).outputs, strict=True))
        for wire in flows:
            mixes = node in self.analysis.bands or (node in self.analysis.along_time and not isinstance(node.op, Slice))
            sources = [operand for operand in node.inputs if operand in self.flows]
            if not mixes and not isinstance(node.op, Stream) and self._of_positions.issuperset(sources):
                self._of_positions.add(wire)
            elif self._is_kept(wire):
                self.read(wire, self._newly(wire))

    def _is_kept(self, wire: Wire) -> bool:
        """Whether its older positions come from the state. Otherwise they are computed from those of its operands."""
        node, op = wire.node, wire.node.op
        masks = isinstance(op, Select) and self.analysis.positions.is_length_mask(node.inputs[0])
        only_moves = isinstance(op, (View, Rename)) or (isinstance(op, Slice) and node in self.analysis.along_time)
        is_cheap = only_moves or (masks and constant_in(node.inputs[2]) is not None)
        return len(self.flows[wire]) == 1 and wire not in self._of_positions and not is_cheap

    def _compute(self, node: Node, windows: Windows) -> Sequence[Wire]:
        op = node.op
        if node in self.analysis.along_time:
            return self._along_time(op, node, windows)
        if isinstance(op, Stream):
            (dim,) = windows
            return [apply(Slice(dim, dim), Wire(node), self.clock.newly(FRAMES).size.wire)]
        if isinstance(op, Positions):
            return [ops.maximum(self.clock.positions(windows[op.dim], op.dim), 0).wire]
        if isinstance(op, RequireEqual):
            return [self.read(node.inputs[0], windows).wire]
        if isinstance(op, Broadcast):
            given = zip(op.dims, node.inputs[1:], strict=True)
            sizes = [windows[dim].size if dim in windows else self.read(size, {}) for dim, size in given]
            return [run(op, self.read(node.inputs[0], windows), *sizes).wire]
        if isinstance(op, Rename):
            windows = {dim: windows[dict(op.names).get(dim, dim)] for dim in self.flows[node.inputs[0]]}
        if node in self.analysis.bands:
            windows = self._with_keys(node, windows, *self.analysis.bands[node])
        return node.with_inputs(self.read(wire, windows).wire for wire in node.inputs).outputs

    def _with_keys(self, node: Node, windows: Windows, queries: Dim, keys: Dim, band: Band) -> Windows:
        assert band.high is not None
        if band.low is None:
            needed = self.clock.up_to(windows[queries].end + band.high)
        else:
            needed = self.clock.reach(windows[queries], 1, min(band.low, band.high), band.high, from_zero=True)
        if not isinstance(node.op, Softmax):
            return {**windows, keys: needed}
        if not (windows[keys].begin <= needed.begin and needed.end <= windows[keys].end):
            raise NotCausal(node, "Its weights are normalised over more frames than they are used on.")
        return windows

    @functools.singledispatchmethod
    def _along_time(self, op: Primitive, node: Node, windows: Windows) -> Sequence[Wire]:
        assert isinstance(op, (Convolve, Pool))
        sliding = next(sliding for sliding in op.slidings if sliding.out in windows)
        covered = self.clock.reach(windows[sliding.out], sliding.stride, 0, span_of(sliding) - 1)
        return node.with_inputs(self.read(wire, {sliding.dim: covered}).wire for wire in node.inputs).outputs

    @_along_time.register
    def _slice(self, op: Slice, node: Node, windows: Windows) -> Sequence[Wire]:
        source, window = node.inputs[0], windows[op.out]
        places, outside = (
            self.clock.positions(window, op.out) * op.step + op.start,
            constant(op.fill, dtype=source.data.dtype),
        )
        if source not in self.flows:
            x = self.read(source, {})
            inside = (places >= 0) & (places < run(SizeOf(op.dim), x))
            return [ops.where(inside, take(x, op.dim, places), outside).wire]
        x = self.read(source, {**windows, op.dim: self.clock.reach(window, op.step, op.start, op.start)})
        x = renamed(x, op.dim, op.out) if op.step == 1 else run(replace(op, start=0), x, window.size)
        return [(ops.where(places >= 0, x, outside) if op.start < 0 else x).wire]

    @_along_time.register
    def _concat(self, op: Concat, node: Node, windows: Windows) -> Sequence[Wire]:
        (head, tail), window = op.dims, windows[op.out]
        places, shift = self.clock.positions(window, op.out), -int(head)
        rest = renamed(self.read(node.inputs[1], {tail: self.clock.reach(window, 1, shift, shift)}), tail, op.out)
        return [ops.where(places < int(head), take(self.read(node.inputs[0], {}), head, places), rest).wire]

    @_along_time.register
    def _merge(self, op: Merge, node: Node, windows: Windows) -> Sequence[Wire]:
        merged = run(op, self.read(node.inputs[0], self._newly(node.inputs[0])))
        return [run(Slice(op.out, op.out), merged, windows[op.out].size).wire]

    @_along_time.register
    def _split(self, op: Split, node: Node, windows: Windows) -> Sequence[Wire]:
        window, sizes = windows[op.outs[0]], [int(dim) for dim in op.outs[1:]]
        x = self.read(node.inputs[0], {op.dim: self.clock.reach(window, math.prod(sizes), 0, math.prod(sizes) - 1)})
        return [run(op, x, window.size, *map(constant, sizes)).wire]

    @_along_time.register
    def _gather(self, op: Gather, node: Node, windows: Windows) -> Sequence[Wire]:
        index = self.analysis.positions.affine(node.inputs[1])
        assert index is not None and index.rising is not None
        (dim, step), high = index.rising, max(index.high, 0) if index.clamped else index.high
        covered = self.clock.reach(windows[dim], step, index.low, high)
        places = self.read(node.inputs[1], windows) - self.clock.before(covered.begin)
        return [take(self.read(node.inputs[0], {op.dim: covered}), op.dim, places).wire]

    @_along_time.register
    def _cumulative_sum(self, op: CumulativeSum, node: Node, windows: Windows) -> Sequence[Wire]:
        x = ops.where(self.clock.is_real(windows[op.dim], op.dim), self.read(node.inputs[0], windows), 0)
        name, total = self._carried(node, "sum", x.data.without(op.dim), constant(0, dtype=x.dtype), windows[op.dim])
        self.clock.update(name, total + run(Reduce("sum", (op.dim,)), x))
        return [(run(op, x) + total).wire]

    @_along_time.register
    def _lstm(self, op: Lstm, node: Node, windows: Windows) -> Sequence[Wire]:
        x, weights, first_h, first_c = (self.read(wire, windows) for wire in node.inputs[:4])
        window, lengths = windows[op.time], self.clock.lengths(windows[op.time])
        h_name, h = self._carried(node, "h", node.types[1], first_h, window)
        c_name, c = self._carried(node, "c", node.types[1], first_c, window)
        results = Node(op, (x.wire for x in (x, weights, h, c, self.clock.is_real(window, op.time)))).outputs
        self.clock.update(h_name, ops.where(lengths > 0, take(dense(results[0]), op.time, lengths - 1), h))
        self.clock.update(c_name, dense(results[1]))
        return results

    @_along_time.register
    def _loop(self, op: Loop, node: Node, windows: Windows) -> Sequence[Wire]:
        window, index = windows[op.steps], apply(StepIndex(op.steps))
        new = {wire: self.read(wire, windows).wire for wire in _read_from_outside(node)}
        position = (dense(index) + self.clock.before(window.begin)).wire
        new |= {Wire(inner): position for inner in body_of(node) if inner.op == index.node.op}
        operands = op.operands(_copied(node, new).inputs)
        live = dense(operands.live) & run(Frame(op.steps), self.clock.is_real(window, op.steps))
        carried = [
            self._carried(node, _carry_name(carry.key), carry.data, dense(initial), window)
            for carry, initial in zip(op.carries, operands.initial, strict=True)
        ]
        initial = [x.wire for _, x in carried]
        results = Node(
            op, LoopOperands(window.size.wire, live.wire, initial, operands.updated, operands.stacked).flat()
        ).outputs
        for (name, _), last in zip(carried, results, strict=False):
            self.clock.update(name, dense(last))
        return results

    def _carried(self, node: Node, role: str, like: Data, initial: Value, window: Window) -> tuple[str, Value]:
        """The state of a recurrence, or its initial value in the rows that have not begun."""
        self._require_static(node, like)
        name, state = self.clock.state(self._role(node, role), like)
        return name, ops.where(self.clock.before(window.begin) > 0, state, initial)

    def _role(self, node: Node, role: str) -> str:
        return f"{self.owners[node].path}/{role}" if node in self.owners else role

    def _require_static(self, node: Node, state: Data) -> None:
        if any(dim.dynamic and dim != BATCH for dim in state.dims):
            raise NotCausal(node, f"Its state {state} would have a second dynamic axis.")


def _read_from_outside(node: Node) -> list[Wire]:
    return [wire for wire in operands_of(node) if not wire.node.loops]


def _copied(node: Node, new: Mapping[Wire, Wire]) -> Node:
    """The node, and its body if it is a loop, with other wires in place of those in `new`."""
    new = dict(new)
    for inner in body_of(node):
        if Wire(inner) not in new:
            new.update(zip(inner.outputs, inner.with_inputs(map(new.__getitem__, inner.inputs)).outputs, strict=True))
    return node.with_inputs(map(new.__getitem__, node.inputs))


def _carry_name(key: Hashable) -> str:
    """A key is a name, or the path of a layer and a name."""
    return "_".join(str(part).rpartition("/")[2] for part in (key if isinstance(key, tuple) else [key]))
