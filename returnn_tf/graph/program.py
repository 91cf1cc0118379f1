"""The part of a graph that some results need, after the passes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from returnn_tf.graph import ops
from returnn_tf.graph.node import ancestors
from returnn_tf.graph.ops.packing import unpack_rows
from returnn_tf.graph.passes import optimize
from returnn_tf.graph.primitives.sources import Parameter, Stream
from returnn_tf.graph.primitives.unavailable import require_available
from returnn_tf.graph.value import Extent, Value
from returnn_tf.tensor import BATCH, Dim


class Program:
    def __init__(self, results: Mapping[Hashable, Value]) -> None:
        self.wires = dict(zip(results, optimize([x.wire for x in results.values()]), strict=True))
        self.nodes = ancestors(self.wires.values())
        require_available(self.nodes)
        self.streams = list(dict.fromkeys(node.op.key for node in self.nodes if isinstance(node.op, Stream)))
        self.parameters = list(dict.fromkeys(node.op.name for node in self.nodes if isinstance(node.op, Parameter)))


def by_sequence(x: Value, batch: Extent) -> dict[str | int, Value]:
    """What it takes to cut a result into sequences. All have the axes [batch, beam if there is one, ...].

    "value" is batch-major and "scores" are the beam's. A dynamic axis has its lengths under its position.
    """
    x = unpack_rows(x)
    rows: list[Extent | Dim] = [x.extents.get(BATCH, batch), *([x.beam.dim] if x.beam else [])]
    x = ops.broadcast(x, rows)
    # Where lengths vary within a sequence, cutting it to the longest leaves padding in the result.
    x = ops.mask(x, 0, [dim for dim, extent in x.extents.items() if extent.counts.data.own_axes])
    x = ops.transpose(x, x.data.batch_major)
    parts: dict[str | int, Value] = {"value": x}
    for axis, dim in enumerate(x.data.own_axes):
        if dim.dynamic:
            lengths = x.extent(dim).counts
            parts[axis] = ops.reduce(x.beam.adopt(lengths) if x.beam else lengths, "max", lengths.data.own_axes)
    if x.beam is not None:
        parts["scores"] = x.beam.scores
    for key in parts.keys() - {"value"}:
        whole = ops.broadcast(parts[key], rows)
        parts[key] = ops.transpose(whole, whole.data.batch_major)
    return parts
