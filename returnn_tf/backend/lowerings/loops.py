"""Lowerings of the loop and of what belongs to it."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from returnn_tf.backend.lowerings.arithmetic import select
from returnn_tf.backend.lowerings.layout import concat
from returnn_tf.backend.lowerings.sequences import Rows
from returnn_tf.backend.tensor import Named, Size
from returnn_tf.backend.walk import Environment, Walk, control_lowering, lowering
from returnn_tf.graph.node import Node, ancestors
from returnn_tf.graph.primitives.fused import GradientLog
from returnn_tf.graph.primitives.loops import Append, Backtrack, Carried, Frame, Loop, StepIndex, StepInput
from returnn_tf.native.linear import gradient_log, next_entry
from returnn_tf.tensor import Dim

Tensors = Sequence[tf.Tensor]


@control_lowering(Loop)
def _loop(op: Loop, node: Node, walk: Walk) -> list[Named]:
    return _WhileLoop(op, node, walk).run()


class _WhileLoop:
    def __init__(self, op: Loop, node: Node, outer: Walk) -> None:
        self.op, self.outer, self.operands = op, outer, op.operands(node.inputs)
        body = ancestors(node.inputs, lambda other: other not in outer.done)
        self.inputs = [other for other in body if isinstance(other.op, StepInput) and other.op.loop == op.steps]
        self.frames = {
            other: self._unstack(outer[other.inputs[0]]) for other in self.inputs if isinstance(other.op, Frame)
        }
        self.logged = {other: other.op for other in self.inputs if isinstance(other.op, GradientLog)}
        self.stacked_layouts: list[tuple[Dim, ...]] = []

    def run(self) -> list[Named]:
        op, operands = self.op, self.operands
        initial = [self.outer[wire].laid_out(c.data.dims) for wire, c in zip(operands.initial, op.carries, strict=True)]
        steps = self.outer[operands.steps].as_size(op.steps)
        arrays = [
            tf.TensorArray(wire.data.dtype, size=0 if op.stops_early else steps, dynamic_size=op.stops_early)
            for wire in operands.stacked
        ]

        def goes_on(index: tf.Tensor, carries: Tensors, *_: object) -> tf.Tensor:
            if not op.stops_early:
                return index < steps
            (live,) = self._walk(index, carries, frames=False).compute([operands.live])
            return tf.logical_or(tf.equal(index, 0), tf.reduce_any(live.tensor))

        logs = [self._open_log(node, log, steps) for node, log in self.logged.items()]
        shapes = [tf.TensorShape([dim.size for dim in carry.data.dims]) for carry in op.carries]
        invariants = (tf.TensorShape([]), shapes, [tf.TensorShape(None)] * len(arrays), [log.shape for log in logs])
        _, carries, arrays, _ = tf.while_loop(goes_on, self._step, (tf.constant(0), initial, arrays, logs), invariants)
        last = [Named(tensor, carry.data.dims) for tensor, carry in zip(carries, op.carries, strict=True)]
        stacks = zip(arrays, self.stacked_layouts, strict=True)
        return last + [Named(array.stack(), (op.steps, *layout)) for array, layout in stacks]

    def _step(
        self, index: tf.Tensor, carries: Tensors, arrays: Sequence[tf.TensorArray], logs: Tensors
    ) -> tuple[object, ...]:
        walk, operands = self._walk(index, carries, frames=True), self.operands
        later_logs = []
        for node, log in zip(self.logged, logs, strict=True):
            rest, entry = next_entry(log, int(node.types[0].dims[1]))
            walk.done[node] = [Named(entry, node.types[0].dims)]
            later_logs.append(rest)
        (live,) = walk.compute([operands.live])
        updated = []
        for carry, old, new in zip(self.op.carries, carries, walk.compute(operands.updated), strict=True):
            kept = new if carry.varying else select(walk.environment, live, new, Named(old, carry.data.dims))
            updated.append(kept.laid_out(carry.data.dims))
            updated[-1].set_shape([dim.size for dim in carry.data.dims])
        stacked = walk.compute(operands.stacked)
        self.stacked_layouts = [x.dims for x in stacked]
        written = [array.write(index, x.tensor) for array, x in zip(arrays, stacked, strict=True)]
        return index + 1, updated, written, later_logs

    def _walk(self, index: tf.Tensor, carries: Tensors, *, frames: bool) -> Walk:
        walk = Walk(self.outer.environment, self.outer.loops | {self.op.steps}, self.outer)
        carried = {carry.key: tensor for carry, tensor in zip(self.op.carries, carries, strict=True)}
        for node in self.inputs:
            if isinstance(node.op, Carried):
                walk.done[node] = [Named(carried[node.op.key], node.op.data.dims)]
            elif isinstance(node.op, StepIndex):
                walk.done[node] = [Named(index, ())]
            elif frames and node in self.frames:
                array, dims = self.frames[node]
                walk.done[node] = [Named(tf.ensure_shape(array.read(index), [dim.size for dim in dims]), dims)]
        return walk

    def _open_log(self, node: Node, log: GradientLog, steps: Size) -> tf.Tensor:
        weights, *bias = map(self.outer.__getitem__, node.inputs)
        return gradient_log(weights.laid_out((log.dim, log.out)), bias[0].tensor if bias else None, steps)

    def _unstack(self, x: Named) -> tuple[tf.TensorArray, tuple[Dim, ...]]:
        """Reading from an array, unlike slicing, has a gradient whose cost does not grow with the sequence."""
        dims = x.others(self.op.steps)
        tensor = x.laid_out((self.op.steps, *dims))
        return tf.TensorArray(tensor.dtype, tf.shape(tensor)[0], clear_after_read=False).unstack(tensor), dims


@lowering(Append)
def _append(op: Append, _: Environment, x: Named, history: Named) -> Named:
    order = tuple(dim for dim in history.dims if dim in x.dims or dim == op.past)
    order = (*x.others(*order), *order)
    return concat([history, Named(x.laid_out(order), order)], op.past)


@lowering(Backtrack)
def _backtrack(op: Backtrack, _: Environment, sources: Named) -> Named:
    rows = Rows([sources], op.steps, op.beam)
    flat = rows.flat(sources, op.beam, outer=op.steps)
    final = tf.broadcast_to(tf.range(int(op.beam)), tf.shape(flat)[1:])
    earlier = tf.scan(lambda places, step: tf.gather(step, places, batch_dims=1), flat, final, reverse=True)
    return rows.named(tf.concat([earlier[1:], final[None]], 0), op.beam, outer=op.steps)
