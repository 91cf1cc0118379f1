"""What has a type here, and cannot be computed."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from returnn_tf.errors import Place, UserError
from returnn_tf.graph.node import Node, Primitive, Wire, ancestors
from returnn_tf.tensor import Data


@dataclass(frozen=True)
class Unavailable(Primitive):
    """(x) -> something of x's type. A network may have it, so long as no task needs its value."""

    message: str
    place: Place

    def infer(self, *operands: Data) -> Data:
        return operands[0]

    def refusal(self) -> UserError:
        return UserError(self.message, place=self.place)


def require_available(nodes: Iterable[Node]) -> None:
    for node in nodes:
        if isinstance(node.op, Unavailable):
            raise node.op.refusal()


def unavailable_among(wires: Iterable[Wire]) -> set[Node]:
    """The nodes, up to these wires, that need something unavailable."""
    found: set[Node] = set()
    for node in ancestors(wires):
        if isinstance(node.op, Unavailable) or any(wire.node in found for wire in node.inputs):
            found.add(node)
    return found
