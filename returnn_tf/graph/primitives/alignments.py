"""Sums, maxima and searches over the alignments of labels to frames."""

from __future__ import annotations

from dataclasses import dataclass

from returnn_tf.graph.node import Primitive
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Alignments(Primitive):
    """The operands are (log probabilities, their lengths, labels, their lengths).

    The last result tells whether any alignment exists. Where none does, the others are 0.
    """

    time: Dim
    classes: Dim
    label_dim: Dim
    blank: int
    label_loop: bool  # a label may last several frames, and so equal neighbours need a blank between them

    def rows(self, log_probs: Data, frames: Data, labels: Data, counts: Data) -> Data:
        others = (*frames.dims, *labels.without(self.label_dim).dims, *counts.dims)
        return log_probs.without(self.time, self.classes).including(others)


@dataclass(frozen=True)
class FullSum(Alignments):
    """-> -log of the sum over all paths, each class's share of it in each frame (with no gradient), alignable."""

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        rows = self.rows(*operands)
        return rows, operands[0].including(rows.dims), rows.with_dtype("bool")


@dataclass(frozen=True)
class BestPath(Alignments):
    """-> the class of each frame on the best path, its log probability, alignable. There is no gradient."""

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        rows = self.rows(*operands)
        path = operands[0].without(self.classes).including(rows.dims).with_dtype("int32", self.classes)
        return path, rows, rows.with_dtype("bool")


@dataclass(frozen=True)
class PrefixSearch(Primitive):
    """(log probabilities, their lengths) -> the likeliest labels that a CTC beam search finds, and their number.

    The blank is the last class. The labels lie at the start of the time axis.
    """

    time: Dim
    classes: Dim
    width: int

    def infer(self, *operands: Data) -> tuple[Data, ...]:
        labels = operands[0].without(self.classes).including(operands[1].dims)
        return labels.with_dtype("int32", self.classes), labels.without(self.time).with_dtype("int32")
