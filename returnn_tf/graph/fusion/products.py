"""Projections on the native kernel, which can also add a term, and take weights that were packed before."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from returnn_tf.graph.fusion.rewriting import (
    Rewriting,
    axes,
    both_orders,
    inverse,
    is_a,
    is_float32,
    private_origin,
    renamed,
    unviewed,
)
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.primitives.arithmetic import Elementwise, Linear, Select
from returnn_tf.graph.primitives.fused import Affine, GradientLog, LstmGates, Pack, Parts, ProjectedLstm
from returnn_tf.graph.primitives.layout import Concat, View
from returnn_tf.graph.primitives.loops import Loop
from returnn_tf.graph.primitives.sequences import Lstm, LstmStep
from returnn_tf.graph.primitives.sources import Positions
from returnn_tf.tensor import Dim

LEAST_LOGGED_WEIGHTS = 1 << 15  # below that, adding matrices costs less than keeping a log


def read_past_masks(node: Node, graph: Rewriting) -> list[Wire] | None:
    """A projection never reads the rows that it skips, so they need not be masked first."""
    if not isinstance(node.op, Linear) or len(node.inputs) == 2 + node.op.biased or not is_float32(node):
        return None
    masked, others = unviewed(node.inputs[0]), node.inputs[1:]
    if not is_a(masked, Select) or masked.node.inputs[0] != others[-1] or axes(masked.node.inputs[1]) != axes(masked):
        return None
    x = apply(View(node.inputs[0].data), graph[masked.node.inputs[1]])
    return [apply(node.op, x, *(graph[wire] for wire in others))]


def project_within_lstms(node: Node, graph: Rewriting) -> tuple[Wire, ...] | None:
    """Without a gradient, the terms and gates of all frames need never be stored."""
    return _projected_lstm(node, graph, taped=False)


def project_within_trained_lstms(node: Node, graph: Rewriting) -> tuple[Wire, ...] | None:
    """One array of the real frames holds their terms, then their gates, and at last the gradient of the terms."""
    return _projected_lstm(node, graph, taped=True)


def _projected_lstm(node: Node, graph: Rewriting, *, taped: bool) -> tuple[Wire, ...] | None:
    if not isinstance(node.op, Lstm) or not is_float32(node):
        return None
    terms, recurrent, h, c, valid = node.inputs
    if not isinstance(linear := terms.node.op, Linear) or linear.out != node.op.gates or not graph.is_private(terms):
        return None
    x, weights, *rest = terms.node.inputs
    if rest[linear.biased :] not in ([], [valid]) or linear.dim == node.op.time:
        return None
    w_in, w = graph[weights], graph[recurrent]
    if not taped:
        w_in = apply(Pack(linear.dim, linear.out, "product"), w_in)
        w = apply(Pack(node.op.hidden, node.op.gates, "recurrence"), w)
    lengths = _lengths_behind(valid, node.op.time) if node.op.time in axes(x) else None
    others = (graph[wire] for wire in (h, c, lengths or valid, *rest[: linear.biased]))
    return Node(ProjectedLstm(node.op, linear.dim, taped, lengths is not None), (graph[x], w_in, w, *others)).outputs


def _lengths_behind(valid: Wire, time: Dim) -> Wire | None:
    """If the mask says no more than that each sequence ends somewhere."""
    if (less := unviewed(valid).node).op != Elementwise("less"):
        return None
    positions, lengths = less.inputs
    return lengths if is_a(unviewed(positions), Positions, dim=time) and time not in axes(lengths) else None


def project_natively(node: Node, graph: Rewriting) -> list[Wire] | None:
    op = node.op
    if not isinstance(op, Linear) or not is_float32(node):
        return None
    x, weights, *rest = (graph[wire] for wire in node.inputs)
    given = dict(zip(("bias", "valid")[not op.biased :], rest, strict=False))
    if "valid" in given and axes(given["valid"]) - axes(x):
        return None
    return [_affine(op.dim, op.out, x, weights, **given)]


def project_parts_apart(node: Node, graph: Rewriting) -> list[Wire] | None:
    """In a loop, concat(a, b) @ w becomes a @ w[:n] + b @ w[n:]. That cuts w once, and joins nothing at each step."""
    if not _has_fixed_weights(node):
        return None
    op = node.op
    assert isinstance(op, Affine)
    joined, weights = unviewed(node.inputs[0]), node.inputs[1]
    if not isinstance(concat := joined.node.op, Concat) or concat.out != op.dim or op.out in concat.dims:
        return None
    parts = list(zip(joined.node.inputs, concat.dims, strict=True))
    if any(axes(part) - {dim} != axes(joined) - {op.dim} or not dim.size for part, dim in parts):
        return None
    given = _rebuilt_given(node, graph)
    for (part, dim), rows in zip(parts, Node(Parts(op.dim, concat.dims), [graph[weights]]).outputs, strict=True):
        given = {**_mask_among(given), "addend": _affine(dim, op.out, graph[part], rows, **given)}
    return [given["addend"]]


def split_lstm_steps(node: Node, graph: Rewriting) -> tuple[Wire, ...] | None:
    """The recurrent product becomes a projection as any other, which skips the rows that have finished."""
    op = node.op
    if not isinstance(op, LstmStep) or not is_float32(node):
        return None
    terms, weights, h, c = (graph[wire] for wire in node.inputs)
    if not axes(terms) - {op.gates} | {op.hidden} == axes(h) == axes(c):
        return None
    total = _affine(op.hidden, op.gates, h, weights, addend=terms, **_mask_among(_given(unviewed(terms).node)))
    return Node(LstmGates(op.gates, op.hidden), (total, c)).outputs


def add_while_projecting(node: Node, graph: Rewriting) -> list[Wire] | None:
    """addend + x @ w, as in a residual connection."""
    if node.op != Elementwise("add"):
        return None
    for addend, projected in both_orders(node):
        origin, names = private_origin(projected, graph) or (node.outputs[0], {})
        has_room = isinstance(origin.node.op, Affine) and "addend" not in origin.node.op.given
        if has_room and origin.node.loops == node.loops and axes(addend) == axes(projected):
            return [renamed(_extended(origin.node, graph, addend=renamed(graph[addend], names)), inverse(names))]
    return None


def pack_weights_before_loops(node: Node, graph: Rewriting) -> list[Wire] | None:
    return _with_packed(node, graph, "packed", "product")


def pack_weights_for_gradients(node: Node, graph: Rewriting) -> list[Wire] | None:
    return _with_packed(node, graph, "packed_transposed", "gradient")


def sum_weight_gradients_after_loops(node: Node, graph: Rewriting) -> list[Wire] | None:
    """One product for all steps, instead of a matrix that each step writes and adds."""
    op = node.op
    if (
        not isinstance(op, Affine)
        or len(node.loops) != 1
        or (op.dim.size or 0) * (op.out.size or 0) < LEAST_LOGGED_WEIGHTS
    ):
        return None
    given = _rebuilt_given(node, graph)
    parameters = [graph[node.inputs[1]], *([given["bias"]] if "bias" in given else [])]
    if any(wire.node.loops for wire in parameters) or not node.loops <= graph.analysis(_counted_loops):
        return None
    (loop,) = node.loops
    weights, *bias = (apply(Elementwise("stop_gradient"), wire) for wire in parameters)
    given |= {
        "log": apply(GradientLog(loop, op.dim, op.out), *parameters),
        **dict(zip(["bias"], bias, strict=False)),
    }
    return [_affine(op.dim, op.out, graph[node.inputs[0]], weights, **given)]


def _counted_loops(graph: Rewriting) -> set[Dim]:
    return {node.op.steps for node in graph.nodes if isinstance(node.op, Loop) and not node.op.stops_early}


def _with_packed(node: Node, graph: Rewriting, name: str, reader: Literal["product", "gradient"]) -> list[Wire] | None:
    if not _has_fixed_weights(node):
        return None
    op = node.op
    assert isinstance(op, Affine)
    return [_extended(node, graph, **{name: apply(Pack(op.dim, op.out, reader), graph[node.inputs[1]])})]


def _has_fixed_weights(node: Node) -> bool:
    """Whether it is a projection in a loop, with the same weights at every step."""
    return isinstance(node.op, Affine) and node.inputs[1].node.loops != node.loops


def _mask_among(given: Mapping[str, Wire]) -> dict[str, Wire]:
    return {name: wire for name, wire in given.items() if name == "valid"}


def _affine(dim: Dim, out: Dim, x: Wire, weights: Wire, /, **given: Wire) -> Wire:
    return apply(Affine(dim, out, tuple(given)), x, weights, *given.values())


def _given(node: Node) -> dict[str, Wire]:
    return dict(zip(node.op.given, node.inputs[2:], strict=True)) if isinstance(node.op, Affine) else {}


def _rebuilt_given(node: Node, graph: Rewriting) -> dict[str, Wire]:
    return {name: graph[wire] for name, wire in _given(node).items()}


def _extended(node: Node, graph: Rewriting, **more: Wire) -> Wire:
    assert isinstance(node.op, Affine)
    given = _rebuilt_given(node, graph)
    return _affine(node.op.dim, node.op.out, graph[node.inputs[0]], graph[node.inputs[1]], **given, **more)
