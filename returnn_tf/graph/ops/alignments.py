"""Aligning labels to frames, and reading labels off frames, as CTC does."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops.sequences import compress
from returnn_tf.graph.primitives.alignments import Alignments, BestPath, FullSum, PrefixSearch
from returnn_tf.graph.value import Extent, Value, bind_all
from returnn_tf.tensor import Dim


class Aligned(NamedTuple):
    """Where no alignment exists, the first two are 0."""

    log_probability: Value
    frames: Value  # each class's share of each frame, or for the best path its class
    alignable: Value


@dataclass(frozen=True)
class Lattice:
    """All alignments of labels, along their time axis, to log probabilities, along theirs. Other axes broadcast."""

    log_probs: Value
    labels: Value
    blank: int = -1  # negative counts from the end
    label_loop: bool = True  # if not, a label takes one frame, and equal neighbours need no blank between them

    def full_sum(self) -> Aligned:
        loss, shares, alignable = self._apply(FullSum)
        return Aligned(-loss, shares, alignable)

    def best_path(self) -> Aligned:
        """The gradient is that of the log probabilities on the path."""
        path, _, alignable = self._apply(BestPath)
        on_path = ops.gather(self.log_probs, path, self.log_probs.feature)
        return Aligned(ops.where(alignable, ops.reduce(on_path, "sum", [time_of(self.log_probs)]), 0), path, alignable)

    def _apply(self, primitive: type[Alignments]) -> list[Value]:
        x, labels = self.log_probs, self.labels
        if x.dtype != "float32":
            raise UserError(f"The scores to align must be float32, but are {x.data}. Cast them.")
        if "int" not in labels.dtype:
            raise UserError(f"What is aligned must be labels, but is {labels.data}.")
        time, classes = time_of(x), int(x.feature)
        if not -classes <= self.blank < classes:
            raise UserError(f"The blank cannot be class {self.blank}, as the scores {x.data} have {classes} classes.")
        if labels.data.sparse and (labels.data.sparse.size or 0) > classes:
            raise UserError(f"The scores {x.data} have fewer classes than the labels {labels.data}. Raise n_out.")
        label_dim = time_of(labels).copy("labels")  # frames and labels may lie on one axis
        labels = ops.rename(ops.cast(labels, "int32"), {time_of(labels): label_dim})
        op = primitive(time, x.feature, label_dim, self.blank % classes, self.label_loop)
        return list(bind_all(op, x, x.extent(time).counts, labels, labels.extent(label_dim).counts))


def time_of(x: Value) -> Dim:
    if x.data.time is None:
        raise UserError(f"This needs a sequence, but {x.data} has no time axis.")
    return x.data.time


def only_where(labels: Value, flags: Value) -> Value:
    """The shorter sequence of the labels whose flag holds."""
    time = time_of(labels)
    return compress(labels, flags, time, time.copy("kept"))


def cut_to(x: Value, lengths: Value) -> Value:
    """x, cut to lengths that are no longer than its own."""
    time = time_of(x)
    return ops.rename(x, {time: Extent(time.copy("cut"), x.extent(time).size, lengths)})


def starts_run(labels: Value) -> Value:
    """Where a label differs from the one before."""
    time = time_of(labels)
    return ops.elementwise("not_equal", labels, ops.shift(labels, time, labels.extent(time), -1, outside=-1))


def without_repeats(labels: Value) -> Value:
    return only_where(labels, starts_run(labels))


def greedy_labels(scores: Value, *, label_loop: bool = True) -> Value:
    """The best class of each frame, less repeats and blanks. The blank is the last class."""
    best = ops.reduce(scores, "argmax", [scores.feature])
    is_label = best < int(scores.feature) - 1
    return only_where(best, is_label & starts_run(best) if label_loop else is_label)


def searched_labels(log_probs: Value, width: int) -> Value:
    time = time_of(log_probs)
    return cut_to(*bind_all(PrefixSearch(time, log_probs.feature, width), log_probs, log_probs.extent(time).counts))


def normalized(output: Value, *, in_log_space: bool) -> Value:
    """Log probabilities that sum to 1, from a softmax, from other positive scores, or from their logarithms."""
    if output.logits is not None:
        return ops.safe_log(output)
    return ops.log_probabilities(output if in_log_space else ops.safe_log(output), "logits")
