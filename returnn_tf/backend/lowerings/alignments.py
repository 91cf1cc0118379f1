"""Lowerings of CTC's sum, best path and beam search."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf

from returnn_tf.backend.lowerings.sequences import Rows
from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.alignments import Alignments, BestPath, FullSum, PrefixSearch
from returnn_tf.native.ctc import Results, ctc_align, ctc_loss


def _run(
    kernel: Callable[..., Results], op: Alignments, environment: Environment, *operands: Named
) -> tuple[Rows, Results]:
    log_probs, frames, labels, counts = operands
    rows = Rows(list(operands), op.time, op.classes, op.label_dim)
    flat = (
        rows.flat(log_probs, op.time, op.classes),
        rows.flat(frames),
        rows.flat(labels, op.label_dim),
        rows.flat(counts),
    )
    return rows, kernel(*flat, blank=op.blank, label_loop=op.label_loop, native="ctc" in environment.native_ops)


@lowering(FullSum)
def _full_sum(op: FullSum, environment: Environment, *operands: Named) -> list[Named]:
    rows, (loss, occupancy, alignable) = _run(ctc_loss, op, environment, *operands)
    return [rows.named(loss), rows.named(occupancy, op.time, op.classes), rows.named(alignable)]


@lowering(BestPath)
def _best_path(op: BestPath, environment: Environment, *operands: Named) -> list[Named]:
    rows, (path, score, alignable) = _run(ctc_align, op, environment, *operands)
    return [rows.named(path, op.time), rows.named(score), rows.named(alignable)]


@lowering(PrefixSearch)
def _prefix_search(op: PrefixSearch, _: Environment, log_probs: Named, frames: Named) -> list[Named]:
    rows = Rows([log_probs, frames], op.time, op.classes)
    # One more frame and one more row, since TensorFlow's decoder refuses an empty axis.
    scores = tf.pad(tf.stop_gradient(rows.flat(log_probs, op.classes, outer=op.time)), [(0, 1), (0, 1), (0, 0)])
    (found,), _ = tf.nn.ctc_beam_search_decoder(scores, tf.pad(rows.flat(frames), [(0, 1)]), op.width)
    shape = tf.shape(scores, tf.int64)
    from_one = tf.scatter_nd(found.indices, tf.cast(found.values, tf.int32) + 1, [shape[1], shape[0]])[:-1, :-1]
    counts = tf.reduce_sum(tf.minimum(from_one, 1), axis=1)
    return [rows.named(tf.maximum(from_one - 1, 0), op.time), rows.named(counts)]
