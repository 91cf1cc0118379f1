"""Chains of ops over each row, as one kernel."""

from __future__ import annotations

from returnn_tf.graph.fusion.rewriting import Rewriting, axes, is_a, is_float32, unviewed
from returnn_tf.graph.node import Node, Wire, ancestors, apply
from returnn_tf.graph.primitives.arithmetic import Elementwise, Reduce, Softmax, Standardize
from returnn_tf.graph.primitives.fused import Gate, LabelScores, LayerNorm, SumOfSquares
from returnn_tf.graph.primitives.layout import Gather, Slice
from returnn_tf.tensor import Dim


def fuse_layer_norm(node: Node, graph: Rewriting) -> list[Wire] | None:
    """Standardize(x) * scale + bias."""
    if node.op != Elementwise("add") or not is_a(node.inputs[0], Elementwise, name="multiply") or not is_float32(node):
        return None
    scaled, bias = node.inputs
    standardized, scale = scaled.node.inputs
    op = standardized.node.op
    if not isinstance(op, Standardize) or len(op.dims) != 1 or not op.dims == scale.data.dims == bias.data.dims:
        return None
    operands = standardized.node.inputs[0], scale, bias
    return [apply(LayerNorm(op.dims[0], op.epsilon), *(graph[wire] for wire in operands))]


def fuse_gate(node: Node, graph: Rewriting) -> list[Wire] | None:
    """The first half of an axis times the sigmoid of the second."""
    if node.op != Elementwise("multiply") or not is_float32(node):
        return None
    value, opening = map(unviewed, node.inputs)
    if not is_a(opening, Elementwise, name="sigmoid"):
        return None
    first, second = value.node, unviewed(opening.node.inputs[0]).node
    match first.op:
        case Slice(dim, half, start=0, step=1) if half.size and dim.size == 2 * half.size:
            if second.op == Slice(dim, half, half.size) and second.inputs[0] == first.inputs[0]:
                return [apply(Gate(dim, half), graph[first.inputs[0]])]
    return None


def fuse_sum_of_squares(node: Node, graph: Rewriting) -> list[Wire] | None:
    """An L2 penalty stores no squares, and its gradient is one product."""
    if not isinstance(node.op, Reduce) or node.op.mode != "sum" or node.types[0].dims or not is_float32(node):
        return None
    (squares,) = node.inputs
    return [apply(SumOfSquares(), graph[squares.node.inputs[0]])] if is_a(squares, Elementwise, name="square") else None


def fuse_label_scores(node: Node, graph: Rewriting) -> list[Wire] | None:
    """A log-softmax that only a cross-entropy reads is never stored. The same pass finds the best class."""
    match node.op:
        case Gather(dim):
            port, candidates = 0, [node.inputs[0].node]
        case Reduce("sum", (dim,)):
            port, candidates = 1, [node.inputs[0].node]
        case Reduce("argmax", (dim,)):
            port, candidates = 2, graph.readers(node.inputs[0])
        case _:
            return None
    for softmax in candidates:
        labels = _only_labels(softmax, dim, graph)
        if labels is not None and (port == 0 or not _are_predicted(labels)):
            return [Node(LabelScores(dim), (graph[softmax.inputs[0]], graph[labels])).outputs[port]]
    return None


def _only_labels(softmax: Node, dim: Dim, graph: Rewriting) -> Wire | None:
    """The one set of labels that a log-softmax is read at, if it is otherwise only summed."""
    if softmax.op != Softmax(dim, log=True) or not is_float32(softmax) or not dim.size:
        return None
    (scores,) = softmax.outputs
    gathers = [reader for reader in graph.readers(scores) if reader.op != Reduce("sum", (dim,))]
    if len(gathers) != 1 or gathers[0].op != Gather(dim) or graph.is_result(scores):
        return None
    labels = gathers[0].inputs[1]
    fits = axes(labels) == axes(scores) - {dim} and labels.data.dtype == "int32" and labels.node.loops <= softmax.loops
    return labels if fits else None


def _are_predicted(labels: Wire) -> bool:
    """Such labels may come from the very sum or argmax that would have to wait for them."""
    return any(isinstance(node.op, Reduce) and node.inputs[0].data.is_float for node in ancestors([labels]))
