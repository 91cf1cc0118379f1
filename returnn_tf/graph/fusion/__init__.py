"""Passes that hand parts of the graph to the CPU's kernels. They run last, and only where the kernels may be used."""

from __future__ import annotations

from collections.abc import Sequence

from returnn_tf.graph.fusion import attention, caches, layouts, products, rows, search
from returnn_tf.graph.fusion.rewriting import Rule, apply_rule
from returnn_tf.graph.node import Wire
from returnn_tf.graph.passes.sharing import share_equal_nodes

_FORWARD_ONLY = {search.choose_in_one_pass, caches.read_histories_by_index, products.project_within_lstms}
_FOR_GRADIENTS = {
    products.project_within_trained_lstms,
    products.pack_weights_for_gradients,
    products.sum_weight_gradients_after_loops,
}
_RULES: tuple[Rule, ...] = (
    search.choose_in_one_pass,
    caches.read_histories_by_index,
    rows.fuse_layer_norm,
    rows.fuse_gate,
    rows.fuse_sum_of_squares,
    rows.fuse_label_scores,
    attention.fuse_additive_energy,
    layouts.cut_once,
    layouts.lay_out_dots_for_their_readers,
    attention.fuse_masked_softmax,
    products.read_past_masks,
    products.project_within_lstms,
    products.project_within_trained_lstms,
    products.project_natively,
    products.split_lstm_steps,
    products.add_while_projecting,
    products.project_parts_apart,
    products.pack_weights_before_loops,
    products.pack_weights_for_gradients,
    products.sum_weight_gradients_after_loops,
)


def fuse(wires: Sequence[Wire], *, differentiated: bool) -> list[Wire]:
    """Results keep their types. Only padding may get other values."""
    results = list(wires)
    for rule in _RULES:
        if rule not in (_FORWARD_ONLY if differentiated else _FOR_GRADIENTS):
            results = apply_rule(rule, results)
    return share_equal_nodes(results)
