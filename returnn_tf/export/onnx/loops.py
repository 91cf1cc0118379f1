"""Loops and branches in ONNX."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from returnn_tf.export.onnx.arithmetic import reduce
from returnn_tf.export.onnx.builder import Builder, value_info
from returnn_tf.export.onnx.elementwise import select
from returnn_tf.export.onnx.layout import concat, gather, scalar
from returnn_tf.export.onnx.tensor import Named
from returnn_tf.export.onnx.walk import Walk, control_rule, rule
from returnn_tf.graph.node import Node, Wire, ancestors
from returnn_tf.graph.passes import optimize
from returnn_tf.graph.primitives.arithmetic import Reduce
from returnn_tf.graph.primitives.closures import Cond, Operand
from returnn_tf.graph.primitives.layout import Gather
from returnn_tf.graph.primitives.loops import Append, Backtrack, Carried, Frame, Loop, StepInput

Result = tuple[str, str, int]


def _result(x: Named) -> Result:
    return x.tensor, x.dtype, len(x.dims)


def _arranged(x: Named, like: Named) -> Named:
    return x.like(x.laid_out(like.dims), like.dims)


class _Body:
    """The inputs of a Loop's graph: the step's number, whether to go on, and carries like the initial ones."""

    def __init__(self, builder: Builder, initial: Sequence[Named]) -> None:
        self.index = Named(builder, builder.name("step"), (), "int64")
        self.goes_on = Named(builder, builder.name("goes_on"), (), "bool")
        self.carries = [x.like(builder.name("carry")) for x in initial]
        everything = [self.index, self.goes_on, *self.carries]
        self.inputs = [value_info(x.tensor, x.dtype, [dim.size for dim in x.dims]) for x in everything]


@control_rule(Loop)
def _loop(op: Loop, node: Node, outer: Walk) -> list[Named]:
    builder, operands = outer.builder, op.operands(node.inputs)
    nodes = ancestors(node.inputs, lambda other: other not in outer.done)
    inputs = [other for other in nodes if isinstance(other.op, StepInput) and other.op.loop == op.steps]
    initial = [outer[wire].expanded(c.data.dims) for wire, c in zip(operands.initial, op.carries, strict=True)]
    body = _Body(builder, initial)
    stacked: list[Named] = []

    def walk_at(index: Named, carries: Sequence[Named]) -> Walk:
        walk = Walk(builder, outer.function, outer.loops | {op.steps}, outer)
        carried = {carry.key: x for carry, x in zip(op.carries, carries, strict=True)}
        for other in inputs:
            if isinstance(other.op, Frame):
                whole = outer[other.inputs[0]]
                frame = builder.op("Gather", whole.tensor, index.tensor, axis=whole.dims.index(op.steps))
                walk.done[other] = [whole.like(frame, whole.others(op.steps))]
            else:
                walk.done[other] = [carried[other.op.key] if isinstance(other.op, Carried) else index.cast("int32")]
        return walk

    def step() -> Iterator[Result]:
        walk = walk_at(body.index, body.carries)
        live, *updated = walk.compute([operands.live, *operands.updated])
        kept = [
            _arranged(new if carry.varying else select(live, new, old), old)
            for carry, old, new in zip(op.carries, body.carries, updated, strict=True)
        ]
        stacked.extend(walk.compute(operands.stacked))
        goes_on = body.goes_on
        if op.stops_early:
            following = body.index.like(builder.op("Add", body.index.tensor, np.int64(1)))
            (live,) = walk_at(following, kept).compute([operands.live])
            goes_on = reduce(Reduce("any", live.dims), builder, live)
        return map(_result, [goes_on, *kept, *stacked])

    graph = builder.subgraph(body.inputs, step)
    steps = "" if op.stops_early else scalar(builder, outer[operands.steps].as_size(op.steps), "int64")
    tensors = builder.ops("Loop", len(node.types), steps, np.bool_(True), *(x.tensor for x in initial), body=graph)
    results = [*initial, *(x.like(x.tensor, (op.steps, *x.dims)) for x in stacked)]
    return [x.like(tensor) for x, tensor in zip(results, tensors, strict=True)]


@rule(Append)
def _append(op: Append, _: Builder, x: Named, history: Named) -> Named:
    return concat([history, x.like(x.laid_out((op.past, *x.dims)), (op.past, *x.dims))], op.past)


@rule(Backtrack)
def _backtrack(op: Backtrack, builder: Builder, sources: Named) -> Named:
    """A loop from the last step to the first."""
    dims, steps = sources.others(op.steps), scalar(builder, sources.size(op.steps), "int64")
    final = sources.like(builder.constant(np.arange(int(op.beam), dtype=sources.dtype)), (op.beam,))
    final = final.expanded(dims, sources)
    body = _Body(builder, [final])

    def step() -> Iterator[Result]:
        from_end = body.index.like(builder.op("Sub", np.int64(-1), body.index.tensor))
        here, places = gather(Gather(op.steps), builder, sources, from_end), body.carries[0]
        return map(_result, [body.goes_on, _arranged(gather(Gather(op.beam), builder, here, places), final), places])

    _, backwards = builder.ops("Loop", 2, steps, np.bool_(True), final.tensor, body=builder.subgraph(body.inputs, step))
    return sources.like(builder.op("Slice", backwards, [-1], [np.iinfo("int64").min], [0], [-1]), (op.steps, *dims))


@control_rule(Cond)
def _cond(op: Cond, node: Node, outer: Walk) -> Named:
    builder, operands, data = outer.builder, [outer[wire] for wire in node.inputs], node.types[0]

    def branch(result: Wire) -> list[Result]:
        (result,), walk = optimize([result]), Walk(builder, outer.function)
        walk.done.update((n, [operands[n.op.position]]) for n in ancestors([result]) if isinstance(n.op, Operand))
        return [_result(walk.compute([result])[0].expanded(data.dims, *operands))]

    results = op.results_for([wire.data for wire in node.inputs])
    a, b = (builder.subgraph([], functools.partial(branch, result)) for result in results)
    return Named(builder, builder.op("If", operands[0].tensor, then_branch=a, else_branch=b), data.dims, data.dtype)
