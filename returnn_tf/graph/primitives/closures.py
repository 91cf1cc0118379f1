"""Primitives that hold a part of the graph, and decide themselves whether and how it is computed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from returnn_tf.graph.node import Node, Primitive, Wire, ancestors, apply, rewrite
from returnn_tf.graph.primitives.sources import Source
from returnn_tf.tensor import Data


@dataclass(frozen=True)
class Operand(Source):
    """Within a closure: the operand at this position of the node that holds it."""

    position: int


@dataclass(frozen=True)
class Closure(Primitive):
    """Its `results` are computed from Operand nodes and constants alone, so no pass moves their nodes one by one."""

    results: tuple[Wire, ...]

    def results_for(self, operands: Sequence[Data]) -> list[Wire]:
        """For operands that may have further axes."""

        def retype(_: Node, node: Node) -> Sequence[Wire]:
            if not isinstance(node.op, Operand) or node.op.data == operands[node.op.position]:
                return node.outputs
            return [apply(Operand(operands[node.op.position], node.op.position))]

        return rewrite(self.results, retype)


@dataclass(frozen=True)
class Cond(Closure):
    """(a scalar condition, other operands) -> the first result if it holds, else the second. The other is not run."""

    shared_operands = (0,)

    def infer(self, *operands: Data) -> Data:
        return Data.broadcast(*(wire.data for wire in self.results_for(operands)))


@dataclass(frozen=True)
class Gradient(Closure):
    """(x, other operands) -> the gradient of the one scalar result with respect to x."""

    operand_count: int

    @property
    def shared_operands(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(self.operand_count))

    def infer(self, *operands: Data) -> Data:
        return operands[0]


def enclose(
    results: Sequence[Wire], first: Wire, is_inside: Callable[[Node], bool]
) -> tuple[tuple[Wire, ...], list[Wire]]:
    """Cuts out the nodes inside. Returns the results of a Closure, and its operands, which start with `first`."""
    inside = ancestors(results, lambda node: node is not first.node and is_inside(node))
    produced = {wire for node in inside for wire in node.outputs}
    read = [first, *(wire for node in inside for wire in node.inputs), *results]
    operands = [wire for wire in dict.fromkeys(read) if wire not in produced]
    new = {wire: apply(Operand(wire.data, position)) for position, wire in enumerate(operands)}
    for node in inside:
        new.update(zip(node.outputs, node.with_inputs(new[wire] for wire in node.inputs).outputs, strict=True))
    return tuple(new[wire] for wire in results), operands
