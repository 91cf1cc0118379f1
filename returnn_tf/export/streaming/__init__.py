"""Turns a function of whole sequences into one of chunks, with explicit state.

`analysis` finds, for each tensor and each axis that grows with the input, how many of its first positions are final
after n input frames. A network is causal if that is all of its output. `chunks` then computes, in each call, the
positions that have become final, with the same primitives. Where one reads older positions, they are kept as state.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from returnn_tf.export.portable.function import Function, function_of, identifier, layer_results, with_state
from returnn_tf.export.streaming.analysis import Analysis
from returnn_tf.export.streaming.chunks import Chunk
from returnn_tf.export.streaming.facts import NotCausal
from returnn_tf.graph.node import Node
from returnn_tf.graph.passes.sharing import share_equal_nodes
from returnn_tf.graph.primitives.loops import Loop
from returnn_tf.network import Network


def chunk_function(network: Network, layers: Sequence[str]) -> Function:
    results = {name: x.wire for name, x in layer_results(network, layers).items()}
    whole = function_of(network, results, layers[0], _with_histories_outside_loops)
    try:
        analysis = Analysis(list(dict.fromkeys([*whole.owners, *whole.nodes])))  # so it stops at the first layer
        for layer in layers:
            analysis.require_complete(whole.outputs[identifier(layer)])
        chunk = Chunk(analysis, whole)
        outputs = with_state({name: chunk.output(wire) for name, wire in whole.outputs.items()}, chunk.next_state)
    except NotCausal as refusal:
        raise whole.refusal(refusal.node, f"This layer cannot be streamed. {refusal.reason}") from None
    return Function(dict(zip(outputs, share_equal_nodes(list(outputs.values())), strict=True)), whole.owners)


def _with_histories_outside_loops(node: Node) -> Node:
    """Outside its loop, attention over the steps so far is like any other."""
    if isinstance(node.op, Loop) and not node.op.stops_early and any(carry.varying for carry in node.op.carries):
        return Node(replace(node.op, may_move_work=True), node.inputs)
    return node
