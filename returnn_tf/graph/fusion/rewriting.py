"""Matching patterns in a graph, and building the graph in which they are replaced."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from returnn_tf.graph.node import Node, OwnedBy, Wire, ancestors, apply
from returnn_tf.graph.primitives.layout import Rename, View
from returnn_tf.tensor import Dim

T = TypeVar("T")
# Gets a node of the old graph. Gives None, or what stands for its outputs in the new graph: None for an unread one.
Rule: TypeAlias = "Callable[[Node, Rewriting], Sequence[Wire | None] | None]"


class Rewriting:
    def __init__(self, rule: Rule, results: Sequence[Wire]) -> None:
        self.nodes, self._rule, self._results = ancestors(results), rule, set(results)
        self._new: dict[Node, Sequence[Wire | None]] = {}
        self._readers: dict[Wire, list[Node]] = defaultdict(list)
        self._analyses: dict[Callable[[Rewriting], Any], Any] = {}
        for node in self.nodes:
            for wire in node.inputs:
                self._readers[wire].append(node)

    def readers(self, wire: Wire) -> list[Node]:
        return self._readers[wire]

    def is_result(self, wire: Wire) -> bool:
        return wire in self._results

    def is_private(self, wire: Wire) -> bool:
        """Whether one node alone reads it, so that taking it into that node repeats no work."""
        return len(self._readers[wire]) == 1 and wire not in self._results

    def analysis(self, function: Callable[[Rewriting], T]) -> T:
        """What the function finds in the old graph. It runs once."""
        if function not in self._analyses:
            self._analyses[function] = function(self)
        return self._analyses[function]

    def __getitem__(self, wire: Wire) -> Wire:
        """The same value in the new graph."""
        if wire.node not in self._new:
            self.rebuild(ancestors([wire], lambda node: node not in self._new))
        new = self._new[wire.node][wire.port]
        assert new is not None, f"{self._rule.__name__} dropped {wire}"
        return new

    def rebuild(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node not in self._new:
                with OwnedBy(node.owner):
                    self._new[node] = self._replace(node)

    def _replace(self, node: Node) -> Sequence[Wire | None]:
        found = self._rule(node, self)
        if found is None:
            return node.with_inputs(self[wire] for wire in node.inputs).outputs
        return [
            new if new is None or new.data == old else apply(View(old), new)
            for new, old in zip(found, node.types, strict=True)
        ]


def apply_rule(rule: Rule, results: Sequence[Wire]) -> list[Wire]:
    graph = Rewriting(rule, results)
    graph.rebuild(graph.nodes)
    return [graph[wire] for wire in results]


def is_a(wire: Wire, primitive: type, **attributes: object) -> bool:
    op = wire.node.op
    return type(op) is primitive and all(getattr(op, name) == value for name, value in attributes.items())


def unviewed(wire: Wire) -> Wire:
    while isinstance(wire.node.op, View):
        wire = wire.node.inputs[0]
    return wire


def private_origin(wire: Wire, graph: Rewriting) -> tuple[Wire, dict[Dim, Dim]] | None:
    """The wire behind any views and renamings, and its name for each axis. None if more than one node reads it."""
    names = {dim: dim for dim in wire.data.dims}
    while graph.is_private(wire):
        if isinstance(op := wire.node.op, Rename):
            before = {new: old for old, new in op.names if old in wire.node.inputs[0].data.dims}
            names = {dim: before.get(name, name) for dim, name in names.items()}
        elif not isinstance(op, View):
            return wire, names
        wire = wire.node.inputs[0]
    return None


def renamed(wire: Wire, names: Mapping[Dim, Dim]) -> Wire:
    changes = tuple((old, new) for old, new in names.items() if old != new and old in wire.data.dims)
    return apply(Rename(changes), wire) if changes else wire


def inverse(names: Mapping[Dim, Dim]) -> dict[Dim, Dim]:
    return {new: old for old, new in names.items()}


def axes(wire: Wire) -> set[Dim]:
    return set(wire.data.dims)


def is_float32(node: Node) -> bool:
    return node.types[0].dtype == "float32"


def both_orders(node: Node) -> list[tuple[Wire, Wire]]:
    a, b = node.inputs
    return [(a, b), (b, a)]
