"""Measures that compare whole sequences of labels."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops import alignments
from returnn_tf.graph.ops.alignments import time_of
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, Loss, Terms, layer, loss
from returnn_tf.tensor import Axes, Dim

_BLEU_ORDER = 4
_REMOVED = -1


def label_errors(labels: Value, target: Value) -> Value:
    return ops.edit_distance(labels, time_of(labels), target, time_of(target))


def _labels_of(output: Value, target: Value) -> Value:
    if target.data.sparse is None:
        raise UserError(f"The target must be labels, but is {target.data}.", option="target")
    return output if output.data.feature is None else ops.reduce(output, "argmax", [output.feature])


def _length(x: Value) -> Value:
    return x.extent(time_of(x)).counts


@loss("edit_distance")
class EditDistanceLoss(Loss):
    """The edit distance from the target, per target label. It is an error only, and trains nothing.

    Example: {"class": "copy", "from": "data:classes", "target": "labels", "loss": "edit_distance"}
    """

    label_map: Mapping[int, int | None] | None = None
    """Replaces labels in the output and in the target. None removes one."""
    ctc_decode: bool = False
    """Reads the labels off the frames as CTC does, greedily."""
    output_in_log_space: bool = False
    """Has no effect, as the best class is the same."""

    recurrent = True
    unsupported = ("debug_print",)

    def out_dim(self, target: Dim) -> Dim:
        return target + 1 if self.ctc_decode else target

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        labels = _labels_of(output, target)
        if self.ctc_decode:
            labels = alignments.greedy_labels(output)
        return Terms(error=label_errors(self._mapped(labels), self._mapped(target)), count=_length(target))

    def _mapped(self, labels: Value) -> Value:
        if not self.label_map:
            return labels
        if labels.data.sparse is None:
            raise UserError(f"label_map needs labels with a number of classes, not {labels.data}.", option="loss_opts")
        new = [self.label_map.get(label, label) for label in range(int(labels.data.sparse))]
        table = ops.constant([_REMOVED if label is None else label for label in new], [labels.data.sparse])
        mapped = ops.gather(table, labels, labels.data.sparse)
        return alignments.only_where(mapped, mapped > _REMOVED)


@loss("bleu")
class Bleu(Loss):
    """Minus each sequence's BLEU (4-grams, smoothed), per target label. It is an error only, and trains nothing.

    Example: {"class": "copy", "from": "data:classes", "target": "labels", "loss": "bleu"}
    """

    recurrent = True

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        labels = ops.cast(_labels_of(output, target), target.dtype)
        length, wanted = (ops.cast(_length(x), "float32") for x in (labels, target))
        log_precisions, smoothing = ops.constant(0.0), ops.constant(1.0)
        for order in range(1, _BLEU_ORDER + 1):
            matches, possible = _clipped_matches(labels, target, order), length - (order - 1)
            smoothing = ops.where(matches > 0, smoothing, 2 * smoothing)
            precision = ops.where(matches > 0, matches, 1 / smoothing) / ops.maximum(possible, 1)
            log_precisions += ops.where(possible > 0, ops.elementwise("log", precision), 0)
        brevity = ops.minimum(1 - wanted / ops.maximum(length, 1), 0)
        bleu = ops.where(length > 0, ops.elementwise("exp", log_precisions / _BLEU_ORDER + brevity), 0)
        return Terms(error=-bleu, count=wanted)


def _clipped_matches(labels: Value, target: Value, order: int) -> Value:
    """The n-grams that the target has too, each at most as often as it is there."""
    time = time_of(labels)

    def occurrences(other: Value, *, only_so_far: bool) -> Value:
        across = time_of(other).copy("compared")
        other = ops.rename(other, {time_of(other): across})
        # Past their ends, the two hold numbers that equal nothing.
        pairs = [
            ops.elementwise(
                "equal",
                ops.shift(labels, time, labels.extent(time), offset, outside=-1),
                ops.shift(other, across, other.extent(across), offset, outside=-2),
            )
            for offset in range(order)
        ]
        if only_so_far:
            pairs.append(other.extent(across).positions <= labels.extent(time).positions)
        return ops.reduce(ops.cast(functools.reduce(operator.and_, pairs), "int32"), "sum", [across])

    rank = occurrences(labels, only_so_far=True)
    matched = (rank > 0) & (rank <= occurrences(target, only_so_far=False))
    return ops.reduce(ops.cast(matched, "float32"), "sum", [time])


@layer("edit_distance")
class EditDistance(Layer):
    """The Levenshtein distance between two label sequences: [B, M] and [B, N] -> [B] of int32.

    Example: {"class": "edit_distance", "a": "data:classes", "b": "data:labels"}
    """

    a: Value
    b: Value
    a_spatial_dim: Axes | None = None
    """By default the time axis."""
    b_spatial_dim: Axes | None = None
    """By default the time axis."""

    inputs = "none"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        dims = []
        for option, x, axis in (("a", self.a, self.a_spatial_dim), ("b", self.b, self.b_spatial_dim)):
            if "int" not in x.dtype:
                raise UserError(f"This needs labels, but gets {x.data}.", option=option)
            dims.append(ctx.axis(x, "T" if axis is None else axis))
        return ops.edit_distance(self.a, dims[0], self.b, dims[1])
