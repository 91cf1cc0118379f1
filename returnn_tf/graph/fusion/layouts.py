"""Choosing memory layouts, so that little is copied."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from returnn_tf.graph.fusion.rewriting import Rewriting, is_float32
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.primitives.arithmetic import Dot, Elementwise, Linear, Select, Softmax
from returnn_tf.graph.primitives.fused import Contract, Parts
from returnn_tf.graph.primitives.layout import Broadcast, Merge, Slice, View


def cut_once(node: Node, graph: Rewriting) -> list[Wire] | None:
    """Slices that make up an axis become one op, whose gradient is a concatenation and not a sum of padded arrays."""
    op = node.op
    if not isinstance(op, Slice) or not op.dim.size:
        return None
    siblings = {reader.op for reader in graph.readers(node.inputs[0]) if isinstance(reader.op, Slice)}
    cuts = sorted((cut for cut in siblings if cut.dim == op.dim), key=lambda cut: cut.start)
    borders = list(itertools.accumulate((cut.out.size or 0 for cut in cuts), initial=0))
    if len(cuts) < 2 or borders != [*(cut.start for cut in cuts), op.dim.size]:
        return None
    if any(cut.step != 1 or not cut.out.size for cut in cuts):
        return None
    return [Node(Parts(op.dim, tuple(cut.out for cut in cuts)), [graph[node.inputs[0]]]).outputs[cuts.index(op)]]


def lay_out_dots_for_their_readers(node: Node, graph: Rewriting) -> list[Wire] | None:
    """The kernel writes any layout at one cost, so it writes the one that the next softmax or merge wants."""
    if not isinstance(node.op, Dot) or not is_float32(node):
        return None
    wanted = (
        (reader.op.dim,) if isinstance(reader.op, (Softmax, Linear)) else reader.op.dims
        for reader in _chain(node, graph)
        if isinstance(reader.op, (Softmax, Linear, Merge))
    )
    last = tuple(dim for dim in next(wanted, ()) if dim in node.types[0].dims)
    return [apply(Contract(node.op.dims, last), *(graph[wire] for wire in node.inputs))]


def _chain(node: Node, graph: Rewriting) -> Iterator[Node]:
    """The first reader, and its first reader, for as long as they keep the layout."""
    while readers := graph.readers(Wire(node)):
        node = readers[0]
        yield node
        if not isinstance(node.op, (View, Broadcast, Elementwise, Select)):
            return
