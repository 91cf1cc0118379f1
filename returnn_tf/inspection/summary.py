"""What `check` and `draw` show of each layer, as plain data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from returnn_tf.graph.node import Node, Wire, ancestors
from returnn_tf.graph.passes.loop_body import LoopBody
from returnn_tf.graph.passes.sharing import share_equal_nodes
from returnn_tf.graph.primitives.loops import Loop, StepInput
from returnn_tf.graph.value import Value
from returnn_tf.network import Network
from returnn_tf.network.layer import Origin
from returnn_tf.network.record import Traced
from returnn_tf.tensor import Data

# Where the work of a layer in a rec unit is done, relative to the loop.
Position = Literal["inside", "before", "after", "unused"]
_PRECEDENCE: tuple[Position, ...] = ("inside", "after", "before")


@dataclass(frozen=True)
class LayerSummary:
    name: str  # within its loop
    class_name: str
    shape: str  # in a loop, of one step
    parameters: int = 0  # one that is shared counts for its first user
    loss: str | None = None
    reads: tuple[Origin, ...] = ()
    loops: tuple[str, ...] = ()  # the rec layers around it, outermost first
    position: Position | None = None
    is_data: bool = False

    @property
    def stepwise(self) -> bool:
        return self.position == "inside"


class ParameterSize(NamedTuple):
    elements: int
    bytes: int
    trainable: bool


def sizes_of(network: Network) -> dict[str, ParameterSize]:
    counted = ((info, math.prod(info.shape)) for info in network.parameters.values())
    return {info.name: ParameterSize(n, n * np.dtype(info.value.dtype).itemsize, info.trainable) for info, n in counted}


def summarize(network: Network, results: Sequence[Value]) -> dict[str, LayerSummary]:
    """The streams that are read, then the layers in the order of building. `results` are what the task computes."""
    traced = network.traced
    read = {origin.path for layer in traced.values() for origin in layer.reads}
    summaries = {
        f"data:{key}": LayerSummary(f"data:{key}", "stream", _shape(stream.data), is_data=True)
        for key, stream in network.extern_data.streams.items()
        if f"data:{key}" in read
    }
    sizes = {name: math.prod(info.shape) for name, info in network.parameters.items()}
    losses = {score.path: score.loss for score in network.scores}
    positions = _positions(traced, results)
    for path, layer in traced.items():
        summaries[path] = LayerSummary(
            path.removeprefix(f"{layer.loop}/") if layer.loop else path,
            layer.class_name,
            _shape(layer.value.data),
            sum(sizes.pop(name, 0) for name in layer.parameters),
            losses.get(path),
            tuple(origin for origin in layer.reads if origin.path in traced or origin.path in summaries),
            _loops_around(layer, traced),
            positions.get(path),
        )
    return summaries


def _shape(data: Data) -> str:
    return repr(data.renamed({dim: replace(dim, name="beam") for dim in data.dims if dim.kind == "beam"}))


def _loops_around(layer: Traced, traced: Mapping[str, Traced]) -> tuple[str, ...]:
    return () if layer.loop is None else (*_loops_around(traced[layer.loop], traced), layer.loop)


def _positions(traced: Mapping[str, Traced], results: Sequence[Value]) -> dict[str, Position]:
    """A layer is inside its loop if the pass that moves work out of loops leaves any of its nodes there."""
    in_units = {path: layer.value for path, layer in traced.items() if layer.loop is not None}
    if not in_units:
        return {}
    wires = share_equal_nodes([x.wire for x in (*results, *in_units.values())])
    planned = _plan(wires[: len(results)])
    positions: dict[str, Position] = {}
    claimed: set[Node] = set()
    for path, wire in zip(in_units, wires[len(results) :], strict=True):
        own = ancestors([wire], lambda node: bool(node.loops) and node not in claimed)
        claimed.update(own)
        found = {planned.get(node) for node in own if not isinstance(node.op, StepInput)} | {planned.get(wire.node)}
        positions[path] = next((position for position in _PRECEDENCE if position in found), "unused")
    return positions


def _plan(results: Iterable[Wire]) -> dict[Node, Position]:
    nodes = ancestors(results := list(results))
    used = {*results, *(wire for node in nodes for wire in node.inputs)}
    planned: dict[Node, Position] = {node: "before" for node in nodes if not node.loops}
    for node in reversed(nodes):  # outer loops first, so that a layer's own loop has the last word
        if isinstance(node.op, Loop):
            plan = LoopBody(node, node.op, {wire.port for wire in node.outputs if wire in used}).plan()
            planned.update(dict.fromkeys(plan.before, "before"))
            planned.update(dict.fromkeys(plan.after, "after"))
            planned.update(dict.fromkeys(plan.inside, "inside"))
    return planned
