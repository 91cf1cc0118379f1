"""Making and ending beams."""

from __future__ import annotations

import math
from dataclasses import replace

from returnn_tf.graph.ops.elementwise import elementwise, maximum, where
from returnn_tf.graph.ops.layout import broadcast, gather, merge, positions, rename, shift, view
from returnn_tf.graph.ops.reductions import reduce, top_k
from returnn_tf.graph.primitives.layout import Merge
from returnn_tf.graph.value import Beam, Extent, Value, bind
from returnn_tf.tensor import Dim


def bare(x: Value) -> Value:
    """x with its beam as a plain axis, which may be reduced or gathered from."""
    return replace(x, beam=None)


def start_beam(batch: Extent, dim: Dim) -> Beam:
    """One hypothesis with the score 0. The other places are impossible."""
    return Beam(dim, broadcast(where(positions(dim) > 0, -math.inf, 0.0), [batch]))


class Candidates:
    """All pairs of a hypothesis and a label, with their scores. A pair's number is place * count + label.

    The labels may be the frames of a sequence, as in hard attention. Its padding is impossible.
    """

    def __init__(self, parent: Beam, scores: Value, labels: Dim) -> None:
        self.parent, self.labels = parent, labels
        self.table = broadcast(bare(parent.adopt(scores)), [parent.dim])
        self.count: Value | int = labels.size or maximum(scores.extent(labels).size, 1)
        self._scores, self._axis = self.table, labels
        if isinstance(self.count, Value):
            self._axis = labels.copy("padded")
            self._scores = shift(self.table, labels, Extent(self._axis, self.count), 0, outside=-math.inf)
        self._pairs = Dim.keyed((parent.dim, labels), "pairs", labels.size and int(parent.dim) * labels.size)
        pairs = self._scores.extent(self._axis).derive(self._pairs, lambda n: n * int(parent.dim))
        self._flat = bind(Merge((parent.dim, self._axis), self._pairs), self._scores, new=[pairs])

    def best(self, dim: Dim, but: Value | None = None) -> Value:
        """The numbers of the best pairs, best first. Where there are too few, the rest are past the last pair."""
        flat, numbers = self._flat, self._flat.extent(self._pairs).positions
        return _best(
            flat if but is None else where(elementwise("equal", numbers, but), -math.inf, flat), self._pairs, dim
        )

    def best_of_each(self, dim: Dim) -> Value:
        """Equally many for each hypothesis, in the order of the hypotheses."""
        each = Dim.keyed((dim, "each"), "each", int(dim) // int(self.parent.dim))
        labels = _best(self._scores, self._axis, each)
        numbers = labels + positions(self.parent.dim) * self.count
        if (self.labels.size or 0) < int(each):
            numbers = where(labels < self.count, numbers, int(self.parent.dim) * self.count)
        return merge(numbers, [self.parent.dim, each], dim)

    def take(self, numbers: Value, dim: Dim) -> tuple[Beam, Value]:
        """The beam of those pairs, and their labels."""
        scores = gather(
            self._flat, numbers, self._pairs, outside=-math.inf if (self._pairs.size or 0) < int(dim) else None
        )
        if self.labels.dynamic:  # which impossible pairs were picked depends on the padding
            numbers = where(scores > -math.inf, numbers, 0)
        beam = Beam(dim, scores, self.parent, (numbers // self.count) % int(self.parent.dim))
        chosen = view(numbers % self.count, numbers.data.with_dtype("int32", self.labels))
        return beam, replace(chosen, beam=beam)


def _best(scores: Value, dim: Dim, out: Dim) -> Value:
    if (dim.size or 0) < int(out):
        enough = Dim.keyed((out, "enough"), dim.name, dim.size and out.size)
        room = scores.extent(dim).derive(enough, lambda n: maximum(n, int(out)))
        scores, dim = shift(scores, dim, room, 0, outside=-math.inf), enough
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


def sole_hypothesis(x: Value) -> Value:
    """A beam of one needs no deciding. Any other stays."""
    return best_hypothesis(x, x.beam, x.beam.scores) if x.beam and x.beam.dim.size == 1 else x
