"""What an export consists of, in any format: functions from named inputs to named outputs."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from returnn_tf.errors import Place, UserError
from returnn_tf.graph import ops
from returnn_tf.graph.node import Node, Primitive, Wire, ancestors, apply, rewrite
from returnn_tf.graph.passes import optimize
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.primitives.sources import GLOBAL_STEP, Counter, Kept, Parameter, Source, Stream
from returnn_tf.graph.program import by_sequence
from returnn_tf.graph.value import Extent, Value, constant
from returnn_tf.network import Network
from returnn_tf.tensor import BATCH, Data

STATE = "state_"  # starts the names of the inputs that the call before gave, as outputs with NEXT before that name
NEXT = "next_"

Arrays = Mapping[str, np.ndarray]
Call = Callable[[Arrays], Arrays]  # a function that can run. It ignores inputs that it does not have


@dataclass(frozen=True)
class Owner:
    """The layer that a node is part of."""

    path: str
    place: Place


@dataclass(frozen=True)
class Function:
    """Its graph has been through the passes. The sources are streams, `Given` inputs, parameters and constants."""

    outputs: Mapping[str, Wire]
    owners: Mapping[Node, Owner]  # in the order of the layers, and each node after its inputs

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.outputs.values())

    @cached_property
    def inputs(self) -> dict[str, Source]:
        sources = {node.op: None for node in self.nodes if isinstance(node.op, (Stream, Given))}
        named = sorted(((input_name(op), op) for op in sources), key=lambda pair: (type(pair[1]) is Given, pair[0]))
        require_distinct([*(name for name, _ in named), *self.outputs])
        return dict(named)

    @property
    def parameters(self) -> set[str]:
        return {node.op.name for node in self.nodes if isinstance(node.op, Parameter)}

    def refusal(self, node: Node, message: str) -> UserError:
        return UserError(message, place=self.owners[node].place if node in self.owners else None)


def identifier(name: str) -> str:
    """A name that is valid in a signature of TensorFlow, and as a keyword argument."""
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)


def part_name(name: str, part: str | int) -> str:
    """For a part as `by_sequence` names it."""
    suffix = {"value": "", "scores": "_scores", 0: "_lengths"}.get(part, f"_lengths_{part}")
    return identifier(name) + suffix


def input_name(op: Source) -> str:
    assert isinstance(op, (Stream, Given))
    return op.name if isinstance(op, Given) else part_name(op.key, "value" if op.axis is None else op.axis)


def require_distinct(names: Sequence[str]) -> None:
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"Two inputs or outputs would have the name {twice[0]!r}. Export a copy of the layer instead.")


def layer_results(network: Network, layers: Iterable[str]) -> dict[str, Value]:
    """Each layer batch-major and with zeros in its padding, its lengths, and the scores of its beam."""
    results = []
    for layer in layers:
        parts = by_sequence(network.layers[layer].value, network.extern_data.batch)
        if (value := parts["value"]).dtype != "string":
            parts["value"] = ops.view(ops.mask(value, 0), value.data)
        results += [(part_name(layer, part), x) for part, x in parts.items()]
    require_distinct([name for name, _ in results])
    return dict(results)


def with_state(outputs: Mapping[str, Wire], next_state: Mapping[str, Wire]) -> dict[str, Wire]:
    """Adds the next value of each part of the state that the outputs need, in this call or a later one."""
    needed: set[str] = set()
    roots = list(outputs.values())
    while new := (given_names(roots) & next_state.keys()) - needed:
        needed |= new
        roots = [next_state[name] for name in new]
    return {**outputs, **{NEXT + name: next_state[name] for name in sorted(needed)}}


def given_names(wires: Iterable[Wire]) -> set[str]:
    return {node.op.name for node in ancestors(wires) if isinstance(node.op, Given)}


def function_of(
    network: Network, results: Mapping[str, Wire], layer: str, prepare: Callable[[Node], Node] = lambda node: node
) -> Function:
    """Runs the passes, and keeps track of which layer each node is part of. Those of none count as part of `layer`."""
    needed, layers = set(ancestors(results.values())), {path: x.value.wire for path, x in network.traced.items()}
    outside = {path: wire for path, wire in layers.items() if wire.node in needed and not wire.node.loops}
    wires = optimize(rewrite([*outside.values(), *results.values()], lambda _, node: _sealed(prepare(node))))
    outputs = dict(zip(results, wires[len(outside) :], strict=True))

    # What was in a loop has been rebuilt, and only its primitive can tell which layer of the unit it came from.
    users: dict[Primitive, set[str]] = {}
    for node, path in _first_users(layers).items():
        users.setdefault(node.op, set()).add(path)
    owners, paths = {}, _first_users(dict(zip(outside, wires, strict=False)))
    used = dict.fromkeys(ancestors(outputs.values()))
    for node in filter(used.__contains__, paths | used):
        path = paths.get(node, layer)
        inner = [other for other in users.get(node.op, ()) if other.startswith(f"{path}/") and other not in outside]
        path = inner[0] if len(inner) == 1 else path
        if path in network.traced:  # a stream is not, nor is a part of a layer
            owners[node] = Owner(path, network.traced[path].place)
    return Function(outputs, owners)


def _first_users(layers: Mapping[str, Wire]) -> dict[Node, str]:
    """The layers are in the order of building, so each comes after those that it reads."""
    found: dict[Node, str] = {}
    for path, wire in layers.items():
        found.update(dict.fromkeys(ancestors([wire], lambda node: node not in found), path))
    return found


def _sealed(node: Node) -> Sequence[Wire]:
    """No engine supplies an export: every call is the first batch, at the checkpoint's step, with the seed 0."""
    op = node.op
    if isinstance(op, Counter):
        step = op.name == GLOBAL_STEP
        return [apply(Parameter(op.data, GLOBAL_STEP)) if step else constant(0, dtype=op.data.dtype).wire]
    if isinstance(op, Kept):
        empty = [Extent(dim, constant(dim.size or 0)) for dim in op.data.dims]
        return [ops.view(ops.fill(0, empty, op.data.dtype), op.data).wire]
    return node.outputs


def axis_names(data: Data, tensor_name: str) -> list[int | str]:
    """The size of each axis, or a name if it has none."""
    return [
        dim.size if dim.size is not None else "batch" if dim == BATCH else f"{tensor_name}_axis{axis}"
        for axis, dim in enumerate(data.dims)
    ]
