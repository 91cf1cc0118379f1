"""Nodes and wires of the immutable graph, and the walks over it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from returnn_tf.tensor import Data, Dim

# A loop is named by the Dim that counts its steps.
Loops = frozenset[Dim]
_NO_LOOPS: Loops = frozenset()
_OWNER = ContextVar("owner", default="")


class OwnedBy:
    """Nodes that are made in this context count as the work of that layer. Only profiles care."""

    def __init__(self, owner: str) -> None:
        self._owner = owner

    def __enter__(self) -> None:
        self._outer = _OWNER.get()
        _OWNER.set(self._owner)

    def __exit__(self, *_: object) -> None:
        _OWNER.set(self._outer)


@dataclass(frozen=True)
class Primitive:
    """An operation. Its fields are its attributes; it has a shape rule here, and a lowering in the backend.

    A primitive addresses axes by Dim, and maps over every other axis of its operands. That is what lets a beam pass
    through it, and lets it move out of a loop.
    """

    shared_operands: ClassVar[tuple[int, ...]] = ()  # the exceptions: operands, such as weights, with fixed axes

    def infer(self, *operands: Data) -> Data | tuple[Data, ...]:
        raise NotImplementedError

    def loops(self, of_operands: Loops) -> Loops:
        """The loops in whose steps the result is computed."""
        return of_operands


class Node:
    """A primitive applied to wires."""

    __slots__ = ("inputs", "loops", "op", "owner", "types")

    def __init__(self, op: Primitive, inputs: Iterable[Wire] = (), owner: str = "") -> None:
        self.op, self.owner = op, owner or _OWNER.get()
        self.inputs = tuple(inputs)
        types = op.infer(*(wire.data for wire in self.inputs))
        self.types = types if isinstance(types, tuple) else (types,)
        self.loops: Loops = op.loops(_NO_LOOPS.union(*[wire.node.loops for wire in self.inputs]))

    @property
    def outputs(self) -> tuple[Wire, ...]:
        return tuple(Wire(self, port) for port in range(len(self.types)))

    def with_inputs(self, inputs: Iterable[Wire]) -> Node:
        inputs = tuple(inputs)
        return self if inputs == self.inputs else Node(self.op, inputs, self.owner)

    def __repr__(self) -> str:
        return f"{self.op} -> {', '.join(map(str, self.types))}"


class Wire(NamedTuple):
    """One output of a node."""

    node: Node
    port: int = 0

    @property
    def data(self) -> Data:
        return self.node.types[self.port]


def apply(op: Primitive, *inputs: Wire) -> Wire:
    return Wire(Node(op, inputs))


def ancestors(wires: Iterable[Wire], follow: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """The nodes that the wires need, each after its inputs. The walk does not enter nodes that `follow` rejects."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(wire.node, False) for wire in reversed(list(wires))]
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen and follow(node):
            seen.add(node)
            stack.append((node, True))
            stack.extend((wire.node, False) for wire in reversed(node.inputs))
    return order


def rewrite(wires: Sequence[Wire], rule: Callable[[Node, Node], Sequence[Wire | None]]) -> list[Wire]:
    """Rebuilds the graph from its inputs up.

    The rule gets each node as it was, and with its inputs rebuilt. It returns what stands for the node's outputs,
    with None for one that nothing reads. The nodes that it makes get that node's owner.
    """
    new: dict[Wire, Wire] = {}
    for node in ancestors(wires):
        with OwnedBy(node.owner):
            results = rule(node, node.with_inputs(new[wire] for wire in node.inputs))
        new.update((old, result) for old, result in zip(node.outputs, results, strict=True) if result is not None)
    return [new[wire] for wire in wires]
