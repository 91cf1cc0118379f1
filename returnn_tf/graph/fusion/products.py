"""Projections on the native kernel, which can also add a term, and take weights that were packed before."""

from __future__ import annotations

from returnn_tf.graph.fusion.rewriting import (
    Rewriting,
    axes,
    both_orders,
    inverse,
    is_float32,
    private_origin,
    renamed,
    unviewed,
)
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.primitives.arithmetic import Elementwise, Linear
from returnn_tf.graph.primitives.fused import Affine, LstmGates, Pack
from returnn_tf.graph.primitives.sequences import LstmStep
from returnn_tf.tensor import Dim


def project_natively(node: Node, graph: Rewriting) -> list[Wire] | None:
    op = node.op
    if not isinstance(op, Linear) or not is_float32(node):
        return None
    x, weights, *rest = (graph[wire] for wire in node.inputs)
    given = dict(zip(("bias", "valid")[not op.biased :], rest, strict=False))
    if "valid" in given and axes(given["valid"]) - axes(x):
        return None
    return [_affine(op.dim, op.out, x, weights, **given)]


def split_lstm_steps(node: Node, graph: Rewriting) -> tuple[Wire, ...] | None:
    """The recurrent product becomes a projection as any other, which skips the rows that have finished."""
    op = node.op
    if not isinstance(op, LstmStep) or not is_float32(node):
        return None
    terms, weights, h, c = (graph[wire] for wire in node.inputs)
    if not axes(terms) - {op.gates} == axes(h) - {op.hidden} == axes(c) - {op.hidden} or op.hidden not in axes(
        h
    ) & axes(c):
        return None
    masks = {name: wire for name, wire in _given(unviewed(terms).node).items() if name == "valid"}
    return Node(
        LstmGates(op.gates, op.hidden), (_affine(op.hidden, op.gates, h, weights, addend=terms, **masks), c)
    ).outputs


def add_while_projecting(node: Node, graph: Rewriting) -> list[Wire] | None:
    """addend + x @ w, as in a residual connection."""
    if node.op != Elementwise("add"):
        return None
    for addend, projected in both_orders(node):
        if axes(addend) == axes(projected) and (found := private_origin(projected, graph)):
            origin, names = found
            if isinstance(origin.node.op, Affine) and origin.node.loops == node.loops:
                if "addend" not in origin.node.op.given:
                    total = _extended(origin.node, graph, addend=renamed(graph[addend], names))
                    return [renamed(total, inverse(names))]
    return None


def pack_weights_before_loops(node: Node, graph: Rewriting) -> list[Wire] | None:
    return _with_packed(node, graph, "packed", transposed=False)


def pack_weights_for_gradients(node: Node, graph: Rewriting) -> list[Wire] | None:
    return _with_packed(node, graph, "packed_transposed", transposed=True)


def _with_packed(node: Node, graph: Rewriting, name: str, *, transposed: bool) -> list[Wire] | None:
    op = node.op
    if not isinstance(op, Affine) or node.inputs[1].node.loops == node.loops:
        return None
    return [_extended(node, graph, **{name: apply(Pack(op.dim, op.out, transposed), graph[node.inputs[1]])})]


def _affine(dim: Dim, out: Dim, x: Wire, weights: Wire, /, **given: Wire) -> Wire:
    return apply(Affine(dim, out, tuple(given)), x, weights, *given.values())


def _given(node: Node) -> dict[str, Wire]:
    return dict(zip(node.op.given, node.inputs[2:], strict=True)) if isinstance(node.op, Affine) else {}


def _extended(node: Node, graph: Rewriting, **more: Wire) -> Wire:
    assert isinstance(node.op, Affine)
    given = {name: graph[wire] for name, wire in _given(node).items()}
    return _affine(node.op.dim, node.op.out, graph[node.inputs[0]], graph[node.inputs[1]], **given, **more)
