"""Proves a graph causal, or finds the node that is not. Each primitive has a rule, and all else is refused."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from returnn_tf.export.streaming.counts import FRAMES, Count, count
from returnn_tf.export.streaming.facts import (
    NEEDS_END,
    NOT_PROVEN,
    Facts,
    Flow,
    NotCausal,
    Progress,
    body_of,
    operands_of,
)
from returnn_tf.export.streaming.positions import Affine, Band, Neutral
from returnn_tf.graph.node import Node, Primitive, Wire
from returnn_tf.graph.primitives.arithmetic import CumulativeSum, Dot, Elementwise, Reduce, RequireEqual, Softmax
from returnn_tf.graph.primitives.backward import Backward
from returnn_tf.graph.primitives.closures import Closure
from returnn_tf.graph.primitives.layout import Broadcast, Concat, Gather, Merge, Rename, Slice, Split
from returnn_tf.graph.primitives.loops import Frame, Loop, StepIndex
from returnn_tf.graph.primitives.opaque import Opaque
from returnn_tf.graph.primitives.sequences import Lstm
from returnn_tf.graph.primitives.sources import Positions, SizeOf, Stream
from returnn_tf.graph.primitives.windows import Convolve, Pool, Sliding
from returnn_tf.tensor import BATCH, Dim

_NEUTRALS: dict[str, Neutral] = {"sum": "zero", "max": "lowest", "logsumexp": "lowest"}


def span_of(sliding: Sliding) -> int:
    return (sliding.size - 1) * sliding.dilation + 1


def _below(index: Affine, limit: Count) -> Count:
    """For how many of the first positions the index is below the limit."""
    assert index.rising
    found = (limit - index.high).in_steps(index.rising[1])
    return count("where", count("greater", limit, 0), found, 0) if index.clamped else found


class Analysis(Facts):
    def __init__(self, nodes: Sequence[Node]) -> None:
        super().__init__()
        for node in nodes:
            if not node.loops:
                self._visit(node)

    def _visit(self, node: Node) -> None:
        op, wire, operands = node.op, Wire(node), operands_of(node)
        if self._last_states.intersection(operands):
            raise NotCausal(node, "It reads the state after the last frame.")
        if isinstance(op, Stream):
            self._stream(op, node)
        elif isinstance(op, SizeOf):
            if op.dim in (flow := self.flows.get(node.inputs[0], {})):
                self.counts[wire] = flow[op.dim].size
        elif any(map(self.grows, operands)):
            makes_axis = isinstance(op, (Positions, Slice, Loop)) or any(not dim.is_batch for dim in wire.data.dims)
            if not makes_axis and not any(x in self.flows for x in operands):
                self.counts[wire] = self._count(node)
                return
            if not isinstance(op, Opaque) and any(self.grows(node.inputs[i]) for i in op.shared_operands):
                raise NotCausal(node, "Its weights depend on the whole sequence.")
            flow = self._flow(op, node)
            self.flows.update((output, flow) for output in node.outputs if output not in self._last_states)

    def _stream(self, op: Stream, node: Node) -> None:
        dynamic = [dim for dim in op.data.own_axes if dim.dynamic]
        if len(dynamic) > 1:
            raise NotCausal(node, f"The stream {op.key!r} has several dynamic axes, and only time can come in chunks.")
        if op.axis is not None:
            self.counts[Wire(node)] = FRAMES
        elif dynamic:
            self.flows[Wire(node)] = {dynamic[0]: Progress(FRAMES, FRAMES)}

    @functools.singledispatchmethod
    def _flow(self, op: Primitive, node: Node) -> Flow:
        if isinstance(op, Closure):
            raise NotCausal(node, "What its branches do along the time axis cannot be shown to be causal.")
        return self._frame_by_frame(node, node.inputs)

    @_flow.register
    def _elementwise(self, op: Elementwise, node: Node) -> Flow:
        first, last = node.inputs[0], node.inputs[-1]
        if op.name not in ("less", "minimum") or last not in self.counts:
            return self._joint(node, node.inputs)
        index, limit = self.positions.affine(first), self.counts[last] + (op.name == "minimum")
        axes = self.flows.get(first, {}).keys()
        if not (index and index.rising and limit.never_falls and axes == index.factors.keys()):
            raise NotCausal(node, NEEDS_END)
        self._tests.add(Wire(node))
        return {
            dim: self._progress(node, x.size, [x.ready, _below(index, limit)], [x])
            for dim, x in self.flows[first].items()
        }

    @_flow.register
    def _positions(self, op: Positions, node: Node) -> Flow:
        return {op.dim: self._progress(node, self._size(node, node.inputs[0]), [])}

    @_flow.register
    def _broadcast(self, op: Broadcast, node: Node) -> Flow:
        x, *sizes = node.inputs
        growing = {dim: size for dim, size in zip(op.dims, sizes, strict=True) if self.grows(size)}
        new = {dim: self._progress(node, self._size(node, size), []) for dim, size in growing.items()}
        return new | self._joint(node, [x])

    @_flow.register
    def _backward(self, op: Backward, node: Node) -> Flow:
        return self._joint(node, node.inputs)

    @_flow.register
    def _rename(self, op: Rename, node: Node) -> Flow:
        return {dict(op.names).get(dim, dim): progress for dim, progress in self._joint(node, node.inputs).items()}

    @_flow.register
    def _require_equal(self, op: RequireEqual, node: Node) -> Flow:
        x, a, b = node.inputs
        if self._number(node, a).as_length() is not self._number(node, b).as_length():
            raise NotCausal(node, "It joins two axes whose lengths are not equal after every frame.")
        return self._joint(node, [x])

    @_flow.register
    def _slice(self, op: Slice, node: Node) -> Flow:
        x, size = node.inputs
        if not self.grows(size):
            return self._frame_by_frame(node, [x])
        if not self.grows(x):
            self.along_time.add(node)
            return {op.out: self._progress(node, self._size(node, size), [])}
        flow = self._joint(node, [x])
        if (source := flow.pop(op.dim, None)) is None:
            raise NotCausal(node, NOT_PROVEN)
        self.along_time.add(node)
        ready = (source.ready - op.start).in_steps(op.step)
        return flow | {op.out: self._progress(node, self._size(node, size), [ready], [source])}

    @_flow.register
    def _concat(self, op: Concat, node: Node) -> Flow:
        if len(op.dims) != 2 or (before := op.dims[0].size) is None or not self._names_time(node, op.dims):
            return self._frame_by_frame(node, node.inputs)
        source = self._only(node, op.dims[1], node.inputs[1:], node.inputs[:1])
        return {op.out: self._progress(node, source.size + before, [source.ready + before], [source])}

    @_flow.register
    def _merge(self, op: Merge, node: Node) -> Flow:
        if not self._names_time(node, op.dims[:1]) or any(dim.dynamic for dim in op.dims[1:]):
            return self._frame_by_frame(node, node.inputs)
        source, factor = self._only(node, op.dims[0], node.inputs), math.prod(map(int, op.dims[1:]))
        return {op.out: self._progress(node, source.size * factor, [source.ready * factor], [source])}

    @_flow.register
    def _split(self, op: Split, node: Node) -> Flow:
        if not self._names_time(node, [op.dim]) or any(dim.dynamic for dim in op.outs[1:]):
            return self._frame_by_frame(node, node.inputs)
        source, factor = self._only(node, op.dim, node.inputs[:1]), math.prod(map(int, op.outs[1:]))
        return {op.outs[0]: self._progress(node, self._size(node, node.inputs[1]), [source.ready // factor], [source])}

    @_flow.register
    def _gather(self, op: Gather, node: Node) -> Flow:
        x, indices = node.inputs
        if op.dim not in self.flows.get(x, {}):
            if op.dim == BATCH:
                raise NotCausal(node, NOT_PROVEN)
            return self._joint(node, node.inputs)
        if not ((index := self.positions.affine(indices)) and index.rising):
            raise NotCausal(node, NEEDS_END if indices in self.counts else NOT_PROVEN)
        source, places = self._only(node, op.dim, [x]), self._only(node, index.rising[0], [indices])
        ready = [places.ready, _below(index, source.ready)]
        return {index.rising[0]: self._progress(node, places.size, ready, [source, places])}

    @_flow.register(Convolve)
    @_flow.register(Pool)
    def _slide(self, op: Primitive, node: Node) -> Flow:
        assert isinstance(op, (Convolve, Pool))
        sliding = next((sliding for sliding in op.slidings if self._names_time(node, [sliding.dim])), None)
        if sliding is None:
            return self._frame_by_frame(node, node.inputs)
        source = self._only(node, sliding.dim, node.inputs)
        size, ready = ((n - (span_of(sliding) - 1)).in_steps(sliding.stride) for n in (source.size, source.ready))
        return {sliding.out: self._progress(node, size, [ready], [source])}

    @_flow.register
    def _cumulative_sum(self, op: CumulativeSum, node: Node) -> Flow:
        if not self._names_time(node, [op.dim]):
            return self._frame_by_frame(node, node.inputs)
        if op.reverse:
            raise NotCausal(node, "It looks ahead: it sums from the end of the sequence.")
        return {op.dim: self._only(node, op.dim, node.inputs)}

    @_flow.register
    def _lstm(self, op: Lstm, node: Node) -> Flow:
        x, _, h, c, valid = node.inputs
        if not self._names_time(node, [op.time]):
            return self._frame_by_frame(node, node.inputs)
        if op.reverse:
            raise NotCausal(node, "It looks ahead: it runs backwards, from the end of the sequence.")
        if not self.positions.is_length_mask(valid):
            raise NotCausal(node, NOT_PROVEN)
        self._last_states.add(Wire(node, 1))
        return {op.time: self._only(node, op.time, [x, valid], [h, c])}

    @_flow.register
    def _loop(self, op: Loop, node: Node) -> Flow:
        steps, *others = node.inputs
        if op.stops_early or steps not in self.counts:
            raise NotCausal(node, "Its loop does not take one step for each frame of its input.")
        if any(carry.varying for carry in op.carries):
            raise NotCausal(node, "Its loop feeds back a layer that reads all earlier steps, as attention does.")
        frames, limits = [], []
        for inner in body_of(node):
            if inner.op == Frame(op.steps):
                frames.append(inner.inputs[0])
            elif inner.op == Elementwise("less") and inner.inputs[0].node.op == StepIndex(op.steps):
                limits += [self.counts[limit] for limit in inner.inputs[1:] if limit in self.counts]
                others += [limit for limit in inner.inputs[1:] if limit not in self.counts]
            else:
                others += inner.inputs
        if any(map(self.grows, others)) or not all(limit.never_falls for limit in limits):
            raise NotCausal(node, "It looks ahead: each step of its loop reads a whole sequence, or its length.")
        sources = [self._only(node, op.steps, frames)] if frames else []
        self.along_time.add(node)
        self._last_states.update(node.outputs[: len(op.carries)])
        return {
            op.steps: self._progress(node, self._size(node, steps), [*limits, *(x.ready for x in sources)], sources)
        }

    @_flow.register
    def _softmax(self, op: Softmax, node: Node) -> Flow:
        return self._mixing(node, [op.dim], "lowest")

    @_flow.register
    def _reduce(self, op: Reduce, node: Node) -> Flow:
        return self._mixing(node, op.dims, _NEUTRALS.get(op.mode))

    @_flow.register
    def _dot(self, op: Dot, node: Node) -> Flow:
        return self._mixing(node, op.dims, "zero")

    def _mixing(self, node: Node, dims: Sequence[Dim], neutral: Neutral | None) -> Flow:
        """Over a time axis, that is causal only under a mask which ends at the position on another."""
        flow = self._joint(node, node.inputs)
        if not (mixed := [dim for dim in dims if dim in flow]):
            return self._frame_by_frame(node, node.inputs)
        if len(flow) != 2 or len(mixed) != 1 or BATCH in dims:
            raise NotCausal(node, "It looks ahead: its result depends on all frames of the sequence.")
        keys, queries, band = mixed[0], next(dim for dim in flow if dim not in mixed), Band()
        for operand in node.inputs if neutral else ():
            band &= self.positions.band(operand, neutral or "zero", queries, keys)
        if band.high is None:
            raise NotCausal(
                node, "It looks ahead: each frame sees those after it. Attention needs attention_left_only."
            )
        if neutral == "lowest" and band.high < max(band.low or 0, 0):  # then some frame sees nothing but the mask
            raise NotCausal(node, NOT_PROVEN)
        self.bands[node] = queries, keys, band
        ready = [flow[queries].ready, flow[keys].ready - band.high]
        flow[queries] = self._progress(node, flow[queries].size, ready, flow.values())
        return {dim: progress for dim, progress in flow.items() if dim in node.types[0].dims}

    @_flow.register
    def _opaque(self, op: Opaque, node: Node) -> Flow:
        from returnn_tf.export.portable.config_code import works_frame_by_frame  # which needs TensorFlow

        flow = self._joint(node, node.inputs[: len(op.arguments)])
        if not (flow and {BATCH, *flow} <= set(node.types[0].dims) and works_frame_by_frame(node)):
            raise NotCausal(node, "Its code has ops that cannot be shown to work on each frame alone.")
        return flow
