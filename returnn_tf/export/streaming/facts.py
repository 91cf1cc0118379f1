"""What is known of each wire, and the means to derive more.

The graph is read as it runs on one sequence alone, where each size is a length. A wire is then one of three things:
fixed, a Count, or a flow, which has axes that grow with the input.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from returnn_tf.export.streaming.counts import FUNCTIONS, Count, count, fixed
from returnn_tf.export.streaming.positions import Band, PositionReader, constant_in
from returnn_tf.graph.node import Node, Wire, ancestors
from returnn_tf.graph.primitives.arithmetic import Elementwise, Reduce, Select
from returnn_tf.graph.primitives.layout import Broadcast, View
from returnn_tf.graph.primitives.loops import Loop
from returnn_tf.tensor import BATCH, Data, Dim

NEEDS_END = 'It depends on where the sequence ends, as running backwards does, or padding "same" with a stride.'
_LOOKS_AHEAD = "It looks ahead: a frame of its result needs frames that come later."
NOT_PROVEN = "It works along the time axis in a way that cannot be shown to be causal."


class NotCausal(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason


@dataclass(frozen=True)
class Progress:
    """Of the `size` positions that an axis has so far, no later frame changes the first `ready`."""

    size: Count
    ready: Count
    culprit: Node | None = None  # where `ready` fell behind


Flow = Mapping[Dim, Progress]


def body_of(loop: Node) -> list[Node]:
    return ancestors(loop.inputs, lambda node: bool(node.loops))


def operands_of(node: Node) -> list[Wire]:
    """For a loop, also those of its body."""
    readers = [node, *body_of(node)] if isinstance(node.op, Loop) else [node]
    return [wire for reader in readers for wire in reader.inputs]


def axes_named(value: object) -> Iterator[Dim]:
    """In the attributes of a primitive. It maps over all other axes."""
    if isinstance(value, Dim):
        yield value
    elif isinstance(value, tuple):
        for item in value:
            yield from axes_named(item)
    elif dataclasses.is_dataclass(value) and not isinstance(value, (Data, type)):
        yield from axes_named(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))


class Facts:
    def __init__(self) -> None:
        self.counts: dict[Wire, Count] = {}
        self.flows: dict[Wire, Flow] = {}
        self.along_time: set[Node] = set()  # the nodes that move or mix positions. Others work frame by frame
        self.bands: dict[Node, tuple[Dim, Dim, Band]] = {}  # for each that mixes keys: its queries, keys and reach
        self._last_states: set[Wire] = set()
        self._tests: set[Wire] = set()
        self.positions = PositionReader(self._tests)

    def require_complete(self, output: Wire) -> None:
        """All of the output that exists after a chunk must be final."""
        if not (flow := self.flows.get(output)) or tuple(flow) != output.data.own_axes[:1]:
            raise NotCausal(
                output.node, f"Its result must have one time axis, right after the batch, but is {output.data}."
            )
        for progress in flow.values():
            if progress.culprit is not None:
                mend = 'Pad only on the left, and use padding "valid", window_right 0 or attention_left_only.'
                raise NotCausal(progress.culprit, f"{_LOOKS_AHEAD} {mend}")

    def grows(self, wire: Wire) -> bool:
        return wire in self.counts or wire in self.flows

    def _count(self, node: Node) -> Count:
        op = node.op
        if isinstance(op, (View, Broadcast)) or op == Reduce("max", (BATCH,)):
            return self._number(node, node.inputs[0])
        name = op.name if isinstance(op, Elementwise) else "where" if isinstance(op, Select) else None
        if name not in FUNCTIONS:
            raise NotCausal(node, NEEDS_END)
        return count(name, *(self._number(node, wire) for wire in node.inputs))

    def _number(self, reader: Node, wire: Wire) -> Count:
        if wire in self.counts:
            return self.counts[wire]
        if (numbers := constant_in(wire)) is None or wire.data.dtype != "int32" or numbers.size != 1:
            raise NotCausal(reader, NEEDS_END)
        return fixed(int(numbers[0]))

    def _size(self, reader: Node, wire: Wire) -> Count:
        """What a `size` operand says. In what has left a loop, it may be a size for each step."""
        size = self.counts.get(wire)
        if size is None and (index := self.positions.affine(wire)) and index.rising and not index.clamped:
            dim, factor = index.rising
            size = (self.flows[wire][dim].size - 1) * factor + index.high
        if size is None or not size.never_falls:
            raise NotCausal(reader, "The length of its result does not simply grow with that of the input.")
        return size.as_length()

    def _progress(self, node: Node, size: Count, ready: Iterable[Count], sources: Iterable[Progress] = ()) -> Progress:
        size = size.as_length()
        final = functools.reduce(functools.partial(count, "minimum"), ready, size).as_length()
        culprit = next((source.culprit for source in sources if source.culprit), node)
        return Progress(size, final, None if final is size else culprit)

    def _joint(self, node: Node, operands: Iterable[Wire]) -> dict[Dim, Progress]:
        """A position is final when it is in all operands."""
        by_dim: dict[Dim, list[Progress]] = {}
        for wire in operands:
            if wire in self.counts:
                raise NotCausal(node, NEEDS_END)
            for dim, progress in self.flows.get(wire, {}).items():
                by_dim.setdefault(dim, []).append(progress)
        return {dim: self._progress(node, xs[0].size, [x.ready for x in xs], xs) for dim, xs in by_dim.items()}

    def _only(self, node: Node, dim: Dim, operands: Iterable[Wire], others: Iterable[Wire] = ()) -> Progress:
        """For a node that moves or mixes positions of `dim`, with no second time axis. The others must be fixed."""
        if (flow := self._joint(node, operands)).keys() != {dim} or any(map(self.grows, others)):
            raise NotCausal(node, NOT_PROVEN)
        self.along_time.add(node)
        return flow[dim]

    def _frame_by_frame(self, node: Node, operands: Iterable[Wire]) -> Flow:
        flow = self._joint(node, operands)
        if {BATCH, *flow}.intersection(axes_named(node.op)):
            raise NotCausal(node, NOT_PROVEN)
        return flow

    def _names_time(self, node: Node, dims: Iterable[Dim]) -> bool:
        return any(dim in self.flows.get(wire, {}) for dim in dims for wire in node.inputs)
