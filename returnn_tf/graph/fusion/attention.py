"""The energies and weights of attention, as one kernel each."""

from __future__ import annotations

from returnn_tf.graph.fusion.rewriting import Rewriting, axes, is_a, is_float32, unviewed
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.ops.reductions import NO_WEIGHT
from returnn_tf.graph.primitives.arithmetic import Elementwise, Linear, Select, Softmax
from returnn_tf.graph.primitives.fused import AdditiveEnergy, MaskedSoftmax
from returnn_tf.graph.value import constant


def fuse_additive_energy(node: Node, graph: Rewriting) -> list[Wire] | None:
    """tanh(keys + queries) @ v. The sums, one for each key, query and feature, are never stored."""
    op = node.op
    if not isinstance(op, Linear) or op.out.size != 1 or op.biased or not is_float32(node):
        return None
    activated, v, *valid = node.inputs
    if not is_a(activated, Elementwise, name="tanh") or not graph.is_private(activated):
        return None
    total = unviewed(activated.node.inputs[0])
    if not is_a(total, Elementwise, name="add") or not graph.is_private(total):
        return None
    if any(op.dim not in axes(term) for term in total.node.inputs) or any(axes(mask) - axes(total) for mask in valid):
        return None
    return [apply(AdditiveEnergy(op.dim, op.out), *(graph[wire] for wire in (*total.node.inputs, v, *valid)))]


def fuse_masked_softmax(node: Node, graph: Rewriting) -> list[Wire] | None:
    """A softmax whose input is masked, and whose weights are then set to 0 at the same places."""
    weights, conditions = Wire(node), set()
    while _fills_with(weights, 0.0):
        conditions |= _conjuncts(weights.node.inputs[0])
        weights = weights.node.inputs[1]
    op = weights.node.op
    if not conditions or not isinstance(op, Softmax) or op.log or not _fills_with(weights.node.inputs[0], NO_WEIGHT):
        return None
    allowed, x, _ = weights.node.inputs[0].node.inputs
    if _conjuncts(allowed) != conditions or op.dim not in axes(allowed) or axes(allowed) - axes(x):
        return None
    return [apply(MaskedSoftmax(op.dim), graph[x], graph[allowed])]


def _fills_with(wire: Wire, fill: float) -> bool:
    return is_a(wire, Select) and wire.node.inputs[2].node.op == constant(fill).wire.node.op


def _conjuncts(condition: Wire) -> set[Wire]:
    if not is_a(condition, Elementwise, name="logical_and"):
        return {condition}
    return {part for operand in condition.node.inputs for part in _conjuncts(operand)}
