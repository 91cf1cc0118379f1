"""Computes equal things once."""

from __future__ import annotations

from collections.abc import Sequence

from returnn_tf.graph.node import Node, Primitive, Wire, rewrite


def share_equal_nodes(wires: Sequence[Wire]) -> list[Wire]:
    first: dict[tuple[Primitive, tuple[Wire, ...]], Node] = {}
    return rewrite(wires, lambda _, node: first.setdefault((node.op, node.inputs), node).outputs)
