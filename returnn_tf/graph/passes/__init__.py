"""Passes: pure functions from a graph to one that computes the same."""

from __future__ import annotations

from collections.abc import Sequence

from returnn_tf.graph.node import Wire
from returnn_tf.graph.passes.loop_motion import move_work_out_of_loops
from returnn_tf.graph.passes.sharing import share_equal_nodes

PASSES = (share_equal_nodes, move_work_out_of_loops, share_equal_nodes)


def optimize(wires: Sequence[Wire]) -> list[Wire]:
    """Runs all passes, and verifies after each that the results keep their types and lie outside every loop."""
    results = list(wires)
    for run in PASSES:
        results = run(results)
        for before, after in zip(wires, results, strict=True):
            assert before.data == after.data and not after.node.loops, f"{run.__name__}: {before} became {after}"
    return results
