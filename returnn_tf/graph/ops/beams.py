"""Making and ending beams."""

from __future__ import annotations

import math
from dataclasses import replace

from returnn_tf.graph.ops.elementwise import elementwise, where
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


class Candidates:
    """All pairs of a hypothesis and a label, with their scores. A pair's number is place * labels + label."""

    def __init__(self, parent: Beam, scores: Value, labels: Dim) -> None:
        self.parent, self.labels = parent, labels
        self.table = broadcast(bare(parent.adopt(scores)), [parent.dim])
        self.pairs = Dim.keyed((parent.dim, labels), "pairs", int(parent.dim) * int(labels))
        self.flat = merge(self.table, [parent.dim, labels], self.pairs)

    def best(self, dim: Dim, but: Value | None = None) -> Value:
        """The numbers of the best pairs, best first. Where there are too few, the rest are past the last pair."""
        flat = (
            self.flat if but is None else where(elementwise("equal", positions(self.pairs), but), -math.inf, self.flat)
        )
        return _best(flat, self.pairs, dim)

    def best_of_each(self, dim: Dim) -> Value:
        """Equally many for each hypothesis, in the order of the hypotheses."""
        each = Dim.keyed((dim, "each"), "each", int(dim) // int(self.parent.dim))
        numbers = _best(self.table, self.labels, each) + positions(self.parent.dim) * int(self.labels)
        return merge(numbers, [self.parent.dim, each], dim)

    def take(self, numbers: Value, dim: Dim) -> tuple[Beam, Value]:
        """The beam of those pairs, and their labels."""
        scores = gather(self.flat, numbers, self.pairs, outside=-math.inf if int(self.pairs) < int(dim) else None)
        beam = Beam(dim, scores, self.parent, (numbers // int(self.labels)) % int(self.parent.dim))
        chosen = view(numbers % int(self.labels), numbers.data.with_dtype("int32", self.labels))
        return beam, replace(chosen, beam=beam)


def _best(scores: Value, dim: Dim, out: Dim) -> Value:
    if int(dim) < int(out):
        enough = Dim.keyed((out, "enough"), dim.name, out.size)
        scores, dim = shift(scores, dim, enough, 0, outside=-math.inf), enough
    _, indices = top_k(scores, dim, out)
    return view(indices, indices.data.with_dtype("int32"))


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
