"""The walk over the graph, and the table of lowerings."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import tensorflow as tf

from returnn_tf.backend.owners import owner_scope
from returnn_tf.backend.precision import PRODUCTS, in_bfloat16
from returnn_tf.backend.tensor import Named
from returnn_tf.graph.fusion import fuse
from returnn_tf.graph.node import Loops, Node, Primitive, Wire, ancestors
from returnn_tf.graph.primitives.sources import Source

Rule = TypeVar("Rule", bound=Callable[..., Any])
_RULES: dict[type[Primitive], Callable[..., Any]] = {}
_CONTROL_RULES: dict[type[Primitive], Callable[..., Any]] = {}


@dataclass(frozen=True)
class Environment:
    """Where a graph's inputs come from, and what it may use."""

    feed: Callable[[Source], tf.Tensor]  # gives a Stream, Counter or Parameter, in the order of its template
    native_ops: frozenset[str] = frozenset()  # of NATIVE_OPS. All else takes its form in stock ops
    bfloat16: bool = False  # for products
    differentiated: bool = True  # whether the results may get a gradient
    frozen: Mapping[str, tf.Variable] = field(default_factory=dict)  # parameters that keep their values for good

    def runs_natively(self, name: str, x: Named) -> bool:
        return name in self.native_ops and x.tensor.dtype == tf.float32


NATIVE_OPS = frozenset({"lstm", "linear", "edit_distance", "ctc", "fused"})


def lowering(primitive: type[Primitive]) -> Callable[[Rule], Rule]:
    """Registers `rule(op, environment, *operands) -> Named, or one for each output`."""
    return lambda rule: _RULES.setdefault(primitive, rule)  # type: ignore[return-value]


def control_lowering(primitive: type[Primitive]) -> Callable[[Rule], Rule]:
    """Registers `rule(op, node, walk)`, for a primitive that decides itself when its operands are computed."""
    return lambda rule: _CONTROL_RULES.setdefault(primitive, rule)  # type: ignore[return-value]


class Walk:
    """Lowers nodes on demand, each once. A loop's body gets a walk of its own, which sees the results of this one."""

    def __init__(self, environment: Environment, loops: Loops = frozenset(), outer: Walk | None = None) -> None:
        self.environment, self.loops = environment, loops
        self.done: MutableMapping[Node, Sequence[Named]] = ChainMap({}, outer.done) if outer else {}

    def __getitem__(self, wire: Wire) -> Named:
        return self.done[wire.node][wire.port]

    def compute(self, wires: Sequence[Wire]) -> list[Named]:
        self.prepare(wires)
        return [self[wire] for wire in wires]

    def prepare(self, wires: Iterable[Wire]) -> None:
        """Lowers all that the wires need, but for what lies in further loops."""
        for node in ancestors(wires, lambda node: node not in self.done):
            if node.loops <= self.loops:
                with owner_scope(node.owner):
                    self.done[node] = self._lower(node)

    def _lower(self, node: Node) -> Sequence[Named]:
        if control := _CONTROL_RULES.get(type(node.op)):
            results = control(node.op, node, self)
        elif self.environment.bfloat16 and isinstance(node.op, PRODUCTS):
            stock = functools.partial(_RULES[type(node.op)], node.op, Environment(self.environment.feed))
            results = in_bfloat16(stock, [self[wire] for wire in node.inputs])
        else:
            results = _RULES[type(node.op)](node.op, self.environment, *map(self.__getitem__, node.inputs))
        results = [results] if isinstance(results, Named) else results
        for result, data in zip(results, node.types, strict=True):
            assert set(result.dims) == set(data.dims) and result.tensor.dtype == data.dtype, f"{node} gave {result}"
            result.tensor.set_shape([dim.size for dim in result.dims])
        return results


def lower(wires: Mapping[Any, Wire], environment: Environment) -> dict[Any, tf.Tensor]:
    """A tensor for each wire, in the order of its template. The graph must have been through `optimize`."""
    wanted = list(wires.values())
    if "fused" in environment.native_ops and not environment.bfloat16:
        wanted = fuse(wanted, differentiated=environment.differentiated)
    results = Walk(environment).compute(wanted)
    return {key: x.laid_out(wire.data.dims) for (key, wire), x in zip(wires.items(), results, strict=True)}
