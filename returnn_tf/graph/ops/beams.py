"""Making and ending beams."""

from __future__ import annotations

import math
from dataclasses import replace

from returnn_tf.graph.ops.elementwise import where
from returnn_tf.graph.ops.layout import broadcast, gather, merge, positions, rename, shift, view
from returnn_tf.graph.ops.reductions import reduce, top_k
from returnn_tf.graph.value import Beam, Extent, Value
from returnn_tf.tensor import Dim


def bare(x: Value) -> Value:
    """x with its beam as a plain axis, which may be reduced or gathered from."""
    return replace(x, beam=None)


def start_beam(batch: Extent, dim: Dim) -> Beam:
    """One hypothesis with the score 0. The other places are impossible."""
    return Beam(dim, broadcast(where(positions(dim) > 0, -math.inf, 0.0), [batch]))


def extend_beam(parent: Beam, scores: Value, labels: Dim, dim: Dim) -> tuple[Beam, Value]:
    """Keeps the best pairs of a hypothesis and a label, given each pair's score. Returns their beam and labels."""
    pairs = Dim.keyed((dim, "pairs"), "pairs", int(parent.dim) * int(labels))
    flat = merge(broadcast(bare(parent.adopt(scores)), [parent.dim]), [parent.dim, labels], pairs)
    if int(pairs) < int(dim):
        enough = Dim.keyed((dim, "places"), "pairs", dim.size)
        flat, pairs = shift(flat, pairs, enough, 0, outside=-math.inf), enough
    best, indices = top_k(flat, pairs, dim)
    indices = view(indices, indices.data.with_dtype("int32"))
    beam = Beam(dim, best, parent, (indices // int(labels)) % int(parent.dim))
    chosen = view(indices % int(labels), indices.data.with_dtype("int32", labels))
    return beam, replace(chosen, beam=beam)


def best_hypothesis(x: Value, beam: Beam, scores: Value) -> Value:
    """x, and its lengths, for the hypothesis with the best score."""
    best = reduce(bare(beam.adopt(scores)), "argmax", [beam.dim])

    def pick(value: Value) -> Value:
        return value if value.beam is None else gather(bare(beam.adopt(value)), best, beam.dim)

    picked = pick(x)
    for dim, extent in picked.extents.items():
        if extent.lengths is not None and extent.lengths.beam is not None:
            picked = rename(picked, {dim: Extent(dim.copy("best"), extent.size, pick(extent.lengths))})
    return picked
