"""Choosing between two computations for the whole batch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from returnn_tf.graph.node import Node, apply
from returnn_tf.graph.ops.layout import broadcast, rename
from returnn_tf.graph.primitives.closures import Cond, enclose
from returnn_tf.graph.primitives.loops import StepInput
from returnn_tf.graph.primitives.sources import Constant, Source
from returnn_tf.graph.value import Extent, Value, newest_beam
from returnn_tf.tensor import Dim


def known_flag(condition: Value) -> bool | None:
    """The value of a scalar condition, if that is a constant."""
    op = condition.wire.node.op
    return any(op.content) if isinstance(op, Constant) else None


@dataclass(frozen=True)
class Fork:
    """A scalar condition. Of the two values that it chooses from, only the chosen one is computed."""

    condition: Value
    shared: Collection[Node]  # what is computed in any case

    def choose(self, a: Value, b: Value) -> Value:
        """Axes that only one has are broadcast."""
        beam = newest_beam([a, b])
        if beam is not None:
            a, b = beam.adopt(a), beam.adopt(b)
        a, b = broadcast(a, map(b.extent, b.dims)), broadcast(b, map(a.extent, a.dims))
        loops = a.wire.node.loops | b.wire.node.loops

        def is_inside(node: Node) -> bool:
            if isinstance(node.op, StepInput):
                return node.op.loop not in loops
            return isinstance(node.op, Constant) or not (isinstance(node.op, Source) or node in self.shared)

        results, operands = enclose([a.wire, b.wire], self.condition.wire, is_inside)
        live = tuple(dict.fromkeys((*self.condition.live, *a.live, *b.live)))
        return Value(apply(Cond(results), *operands), a.extents, beam, live)

    def choose_with_lengths(self, a: Value, b: Value, axes: Mapping[Dim, tuple[Dim, Dim]]) -> Value:
        """For values whose lengths differ. Each of `axes` stands for one dynamic axis of a, and one of b."""
        extents = {}
        for dim, (of_a, of_b) in axes.items():
            first, second = a.extent(of_a), b.extent(of_b)
            extents[dim] = Extent(dim, self.choose(first.size, second.size), self.choose(first.counts, second.counts))
            a, b = rename(a, {of_a: dim}), rename(b, {of_b: dim})
        chosen = self.choose(a, b)
        return replace(chosen, extents={**chosen.extents, **extents})
