"""The walk over the graph, and the table of rules for ONNX."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeVar

from returnn_tf.export.onnx.builder import Builder
from returnn_tf.export.onnx.tensor import Named
from returnn_tf.export.portable.function import Function
from returnn_tf.graph.node import Loops, Node, Primitive, Wire, ancestors

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[type[Primitive], Callable[..., Any]] = {}
_CONTROL_RULES: dict[type[Primitive], Callable[..., Any]] = {}


class Unsupported(Exception):
    """Says what ONNX lacks. The walk adds the layer."""


def rule(primitive: type[Primitive]) -> Callable[[Rule], Rule]:
    """Registers `rule(op, builder, *operands) -> Named, or one for each output`."""
    return lambda function: _RULES.setdefault(primitive, function)  # type: ignore[return-value]


def control_rule(primitive: type[Primitive]) -> Callable[[Rule], Rule]:
    """Registers `rule(op, node, walk)`, for a primitive that looks at the graph behind its operands."""
    return lambda function: _CONTROL_RULES.setdefault(primitive, function)  # type: ignore[return-value]


class Walk:
    """Lowers nodes on demand, each once. A loop's body gets a walk of its own, which sees the results of this one."""

    def __init__(self, builder: Builder, function: Function, loops: Loops = frozenset(), outer: Walk | None = None):
        self.builder, self.function, self.loops = builder, function, loops
        self.done: MutableMapping[Node, Sequence[Named]] = ChainMap({}, outer.done) if outer else {}

    def __getitem__(self, wire: Wire) -> Named:
        return self.done[wire.node][wire.port]

    def compute(self, wires: Sequence[Wire]) -> list[Named]:
        for node in ancestors(wires, lambda node: node not in self.done):
            if node.loops <= self.loops:
                self.done[node] = self._lower(node)
        return [self[wire] for wire in wires]

    def _lower(self, node: Node) -> Sequence[Named]:
        owner, kind = self.function.owners.get(node), type(node.op)
        self.builder.layer = owner.path if owner else self.builder.layer
        try:
            if any("complex" in data.dtype for data in node.types):
                raise Unsupported("complex numbers")
            if kind in _CONTROL_RULES:
                results = _CONTROL_RULES[kind](node.op, node, self)
            elif kind in _RULES:
                results = _RULES[kind](node.op, self.builder, *map(self.__getitem__, node.inputs))
            else:
                raise Unsupported(f"the operation {kind.__name__}")
        except Unsupported as lack:
            if node not in self.function.nodes:
                raise  # it is part of a closure, whose node has an owner
            message = f"This layer needs {lack}, which cannot be exported to ONNX. Use --format savedmodel."
            raise self.function.refusal(node, message) from None
        results = [results] if isinstance(results, Named) else results
        for result, data in zip(results, node.types, strict=True):
            assert set(result.dims) == set(data.dims) and result.dtype == data.dtype, f"{node} gave {result}"
        return results
