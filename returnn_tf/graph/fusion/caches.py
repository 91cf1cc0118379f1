"""Self-attention under a beam, without copying its history at each step.

The history is appended to and then reordered. Instead, each step's keys or values go into a store, where they stay.
What is appended to and reordered is only a table of the places in the beam that each hypothesis has had.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from returnn_tf.graph.fusion.rewriting import Rewriting, axes, is_a, renamed, unviewed
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.primitives.arithmetic import Dot
from returnn_tf.graph.primitives.fused import Record, RecordedDot
from returnn_tf.graph.primitives.layout import Broadcast, Gather, Rename, View
from returnn_tf.graph.primitives.loops import Append, Carried, Loop, LoopOperands
from returnn_tf.graph.primitives.sources import Positions, SizeOf
from returnn_tf.graph.value import constant
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class _Carry:
    op: Carried
    initial: Wire
    updated: Wire


@dataclass(frozen=True)
class _History:
    """A carry of the old graph, and the two that replace it."""

    graph: Rewriting
    old: _Carry
    append: Node
    reorder: Node  # the Gather along the beam
    past: Dim
    layout: tuple[Dim, ...]  # batch, beam, heads, width

    @cached_property
    def places(self) -> _Carry:
        """All histories that a step reorders alike get equal nodes here, and so share them."""
        batch, beam = self.layout[:2]
        initial = self.graph[self.old.initial]
        sizes = apply(SizeOf(batch), initial), apply(SizeOf(self.past), initial)
        reordered = apply(self.reorder.op, self.all_places, self.graph[self.reorder.inputs[1]])
        (new_beam,) = axes(reordered) - {batch, self.past}
        start = apply(Broadcast((batch, self.past)), self._own_places, *sizes)
        return _Carry(self._earlier_places, start, renamed(reordered, {new_beam: beam}))

    @cached_property
    def store(self) -> _Carry:
        room = self.past.copy("room")
        op = Carried(self.old.op.loop, self.old.op.key, Data.of((room, *self.layout)), (room,))
        step = apply(SizeOf(self.past), apply(self._earlier_places))
        grown = apply(Record(), apply(op), self.graph[self.append.inputs[0]], step)
        return _Carry(op, renamed(self.graph[self.old.initial], {self.past: room}), grown)

    @cached_property
    def all_places(self) -> Wire:
        """With this step's."""
        return apply(Append(self.past), self._own_places, apply(self._earlier_places))

    @property
    def _own_places(self) -> Wire:
        return apply(Positions(self.layout[1]), constant(int(self.layout[1])).wire)

    @property
    def _earlier_places(self) -> Carried:
        data = Data.of((*self.layout[:2], self.past), "int32")
        return Carried(self.old.op.loop, ("places", self.past, self.reorder.inputs[1]), data, (self.past,))


def read_histories_by_index(node: Node, graph: Rewriting) -> list[Wire | None] | None:
    histories = graph.analysis(_histories)
    if isinstance(node.op, Loop):
        own = {history.old.op: history for history in histories.values() if history.old.op.loop == node.op.steps}
        return _loop(node, node.op, own, graph) if own else None
    for position, wire in enumerate(node.inputs):
        if isinstance(node.op, (Dot, SizeOf)) and (history := histories.get(unviewed(wire).node)):
            if isinstance(node.op, SizeOf):
                return [apply(node.op, history.all_places)]
            other = graph[node.inputs[1 - position]]
            return [apply(RecordedDot(history.past, node.op.dims[0]), history.store.updated, history.all_places, other)]
    return None


def _loop(node: Node, op: Loop, histories: dict[Carried, _History], graph: Rewriting) -> list[Wire | None]:
    old = op.operands(node.inputs)
    carries = [
        histories[carry].store if carry in histories else _Carry(carry, graph[initial], graph[updated])
        for carry, initial, updated in zip(op.carries, old.initial, old.updated, strict=True)
    ]
    carries += {history.places.op: history.places for history in histories.values()}.values()
    initial, updated = [carry.initial for carry in carries], [carry.updated for carry in carries]
    operands = LoopOperands(graph[old.steps], graph[old.live], initial, updated, [graph[wire] for wire in old.stacked])
    outputs = Node(replace(op, carries=tuple(carry.op for carry in carries)), operands.flat()).outputs
    last = [None if carry in histories else wire for carry, wire in zip(op.carries, outputs, strict=False)]
    return [*last, *outputs[len(carries) :]]


def _histories(graph: Rewriting) -> dict[Node, _History]:
    """By their Append nodes."""
    found = {}
    for loop in graph.nodes:
        if isinstance(loop.op, Loop):
            operands = loop.op.operands(loop.inputs)
            for last, *carry in zip(loop.outputs, loop.op.carries, operands.initial, operands.updated, strict=False):
                is_read = graph.readers(last) or graph.is_result(last)
                if not is_read and (history := _as_history(_Carry(*carry), graph)):  # type: ignore[arg-type]
                    found[history.append] = history
    return found


def _as_history(carry: _Carry, graph: Rewriting) -> _History | None:
    wire = carry.updated
    while isinstance(wire.node.op, (View, Rename)) and graph.is_private(wire):
        wire = wire.node.inputs[0]
    if not is_a(wire, Gather) or not graph.is_private(wire) or wire.data.dtype != "float32":
        return None
    reorder, append = wire.node, unviewed(wire.node.inputs[0]).node
    if not isinstance(append.op, Append) or append.inputs[1].node.op != carry.op:
        return None
    past = append.op.past
    layout = tuple(dim for dim in carry.op.data.dims if dim != past)
    kinds = [dim.kind if dim.is_batch else dim.dynamic for dim in layout]
    if kinds != ["batch", "beam", False, False] or reorder.op != Gather(layout[1]):
        return None
    if not graph.is_private(append.inputs[1]) or axes(append.inputs[0]) - set(layout):
        return None
    for history, reader in _readers_behind_views(Wire(append), graph):
        if reader is not reorder and not (reader and _reads_by_index(reader, history, past, layout)):
            return None
    return _History(graph, carry, append, reorder, past, layout)


def _readers_behind_views(wire: Wire, graph: Rewriting) -> Iterator[tuple[Wire, Node | None]]:
    if graph.is_result(wire):
        yield wire, None
    for reader in graph.readers(wire):
        if isinstance(reader.op, View):
            yield from _readers_behind_views(Wire(reader), graph)
        else:
            yield wire, reader


def _reads_by_index(reader: Node, history: Wire, past: Dim, layout: tuple[Dim, ...]) -> bool:
    if reader.op not in (Dot((past,)), Dot(layout[-1:])):
        return reader.op == SizeOf(past)
    assert isinstance(reader.op, Dot)
    other = reader.inputs[reader.inputs[0] == history]
    return axes(other) <= {*layout[:-1], *reader.op.dims}
