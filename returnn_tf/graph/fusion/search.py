"""The choice of a beam search as one kernel: log-softmax, the rule for ended hypotheses, the sum and the top-k."""

from __future__ import annotations

from returnn_tf.graph.fusion.rewriting import (
    Rewriting,
    axes,
    inverse,
    is_a,
    is_float32,
    private_origin,
    renamed,
    unviewed,
)
from returnn_tf.graph.node import Node, Wire
from returnn_tf.graph.primitives.arithmetic import Elementwise, Select, Softmax, TopK
from returnn_tf.graph.primitives.fused import BestPairs
from returnn_tf.graph.primitives.layout import Gather, Merge
from returnn_tf.graph.primitives.loops import Loop
from returnn_tf.graph.value import constant


def choose_in_one_pass(node: Node, graph: Rewriting) -> list[Wire] | None:
    if isinstance(node.op, TopK) and (best := _best_pairs(node, graph)):
        return list(best.outputs)
    if isinstance(node.op, Gather):  # the scores of the best pairs, which the kernel has already
        table, numbers = node.inputs
        if is_a(numbers, Select) and numbers.node.inputs[0] in graph.analysis(_live_masks):
            numbers = numbers.node.inputs[1]
        top = unviewed(numbers).node
        if isinstance(top.op, TopK) and top.inputs[0] == table and (best := _best_pairs(top, graph)):
            return [Wire(best)]
    return None


def _live_masks(graph: Rewriting) -> set[Wire]:
    return {node.op.operands(node.inputs).live for node in graph.nodes if isinstance(node.op, Loop)}


def _best_pairs(top: Node, graph: Rewriting) -> Node | None:
    merge = top.inputs[0].node
    if not isinstance(merge.op, Merge) or len(merge.op.dims) != 2 or not is_float32(top):
        return None
    assert isinstance(top.op, TopK)
    (places, labels), total = merge.op.dims, unviewed(merge.inputs[0])
    if merge.op.out != top.op.dim or not is_a(total, Elementwise, name="add"):
        return None
    x, base = total.node.inputs
    ended, after_end = constant(False).wire, constant(0.0).wire
    if is_a(x, Select) and labels not in axes(x.node.inputs[0]) and axes(x.node.inputs[1]) <= {labels}:
        ended, after_end, x = x.node.inputs
    if labels in axes(base) or labels not in axes(x) or axes(total) - axes(x) - {places}:
        return None
    origin, names = private_origin(x, graph) or (x, {})
    normalize = is_a(origin, Softmax, dim=names.get(labels, labels), log=True)
    scores = renamed(graph[origin.node.inputs[0]], inverse(names)) if normalize else graph[x]
    return Node(BestPairs(places, labels, top.op.out, normalize), (scores, graph[base], graph[ended], graph[after_end]))
