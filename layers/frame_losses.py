"""Losses that compare an output with its target frame by frame."""

from __future__ import annotations

import math
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.matching import Matching
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Loss, Terms, loss


def same_frames(target: Value, output: Value, what: str) -> Value:
    """The target on the axes of the output. Their lengths are checked when the graph runs."""
    classes = [output.data.feature] if target.data.sparse and output.data.feature else []
    own, theirs = (
        [dim for dim in a.data.own_axes if dim.dynamic and dim not in (*b.dims, *classes)]
        for a, b in ((target, output), (output, target))
    )
    if len(own) > len(theirs):
        raise UserError(f"The target {target.data} has a time axis that the output {output.data} lacks.")
    for dim, other in zip(own, theirs, strict=False):
        target = ops.match_dim(target, dim, output.extent(other), what)
    return ops.rename(target, Matching().pairs(target.data, output.data, classes))


def beside(ctx: Context, output: Value, target: Value) -> Value:
    """The layer's target, checked against its output and on the same axes."""
    classes = target.data.classes_or_feature
    if classes and output.data.feature and output.feature.size and classes.size not in (None, output.feature.size):
        raise UserError(f"The output {output.data} does not have the size of its target {target.data}. Remove n_out.")
    name = "".join(f" {name!r}" for name in ctx.target_names[:1])
    return same_frames(target, output, f"The target{name} and the output of the layer {ctx.path!r}")


def dense_beside(ctx: Context, output: Value, target: Value) -> Value:
    """The same as numbers: labels are one-hot."""
    target = beside(ctx, output, target)
    if target.data.sparse and output.data.feature:
        target = ops.elementwise("equal", output.extent(output.feature).positions, target)
    return ops.cast(target, output.dtype)


def frame_errors(output: Value, target: Value) -> Value:
    """Where the largest output is not at the label, or at the largest target."""
    label = target if target.data.sparse else ops.reduce(target, "argmax", [output.feature])
    return ops.elementwise("not_equal", ops.reduce(output, "argmax", [output.feature]), label)


def with_gradient_of(value: Value, surrogate: Value) -> Value:
    """Has the value of the first, and the gradient of the second."""
    return ops.stop_gradient(value) + (surrogate - ops.stop_gradient(surrogate))


def _over_features(terms: Value, output: Value, mode: Literal["sum", "mean"]) -> Value:
    return ops.reduce(terms, mode, [output.feature]) if output.data.feature else terms


@loss("ce")
class CrossEntropy(Loss):
    """The cross-entropy of each frame, against a label or a distribution. The error is the share of wrong frames.

    Example: {"class": "softmax", "from": "data", "target": "classes", "loss": "ce",
              "loss_opts": {"label_smoothing": 0.1}}
    """

    input_type: Literal["prob", "log_prob", "logits"] = "prob"
    """What the layer gives. The activation log_softmax needs no telling."""
    label_smoothing: float = 0.0
    """The mass that the wrong labels share. The entropy of that target is subtracted."""
    focal_loss_factor: float = 0.0
    """Weights each frame by (1 - p) to this power."""
    fake_upper_bound: float | None = None
    """Caps each frame's score, but not its gradient."""
    use_fused: bool = True
    """Has no effect."""

    unsupported = ("label_smoothing_gaussian", "debug_dump", "safe_log_opts")

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        if not 0 <= self.label_smoothing <= 1:
            raise UserError(f"label_smoothing is a share from 0 to 1, not {self.label_smoothing}.", option="loss_opts")
        target, classes = beside(ctx, output, target), output.feature
        log_probs = ops.log_probabilities(output, self.input_type)
        errors = frame_errors(output if output.logits is None else output.logits, target)
        if target.data.sparse is None:
            if self.label_smoothing or self.focal_loss_factor:
                raise UserError("label_smoothing and focal_loss_factor need labels as the target.", option="loss_opts")
            return Terms(self._capped(-ops.reduce(target * log_probs, "sum", [classes])), errors)
        of_label = ops.gather(log_probs, target, classes)
        score = self._smoothed(log_probs, of_label) if self.label_smoothing else -of_label
        if self.focal_loss_factor:
            # At p = 1, a power below 1 would have an infinite gradient.
            score = score * ops.maximum(1 - ops.elementwise("exp", of_label), 1e-20) ** self.focal_loss_factor
        return Terms(self._capped(score), errors)

    def _smoothed(self, log_probs: Value, of_label: Value) -> Value:
        others = ops.maximum(ops.cast(log_probs.extent(log_probs.feature).counts, log_probs.dtype) - 1, 1)
        high, low = 1 - self.label_smoothing, self.label_smoothing / others
        entropy = -high * math.log(high or 1) - self.label_smoothing * ops.elementwise("log", low)
        return -(high - low) * of_label - low * ops.reduce(log_probs, "sum", [log_probs.feature]) - entropy

    def _capped(self, score: Value) -> Value:
        if self.fake_upper_bound is None:
            return score
        return with_gradient_of(ops.minimum(score, self.fake_upper_bound), score)


@loss("bin_ce")
class BinaryCrossEntropy(Loss):
    """The cross-entropy of independent yes-or-no features, from logits. Score and error are means over the features.

    Example: {"class": "linear", "from": "data", "target": "classes", "loss": "bin_ce"}
    """

    pos_weight: float | None = None
    """A factor on the term of the positive targets."""

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        target = dense_beside(ctx, output, target)
        weight = 1.0 if self.pos_weight is None else self.pos_weight
        yes, no = (ops.elementwise("softplus", logits) for logits in (-output, output))
        score = weight * target * yes + (1 - target) * no
        errors = ops.cast(ops.elementwise("not_equal", output > 0, target > 0.5), "float32")
        return Terms(_over_features(score, output, "mean"), _over_features(errors, output, "mean"))


class Regression(Loss):
    """A distance between output and target. The error is the share of frames whose largest features differ."""

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        if not output.data.is_float:
            raise UserError(f"This loss needs floats, but the layer gives {output.data}.")
        target = dense_beside(ctx, output, target)
        errors = frame_errors(output, target) if output.data.feature in target.dims else None
        return Terms(self.distance(output - target, output), errors)

    def distance(self, difference: Value, output: Value) -> Value:
        raise NotImplementedError


@loss("mse")
class MeanSquaredError(Regression):
    """The squared difference, as a mean over the features. The error compares where the largest features are.

    Example: {"class": "linear", "from": "data", "target": "data", "loss": "mse"}
    """

    def distance(self, difference: Value, output: Value) -> Value:
        return _over_features(ops.elementwise("square", difference), output, "mean")


@loss("l1")
class AbsoluteError(Regression):
    """The absolute difference, summed over the features. The error is that of `mse`.

    Example: {"class": "linear", "from": "data", "target": "data", "loss": "l1"}
    """

    def distance(self, difference: Value, output: Value) -> Value:
        return _over_features(abs(difference), output, "sum")


@loss("mean_l1")
class MeanAbsoluteError(Regression):
    """The absolute difference, as a mean over the features. The error is that of `mse`.

    Example: {"class": "linear", "from": "data", "target": "data", "loss": "mean_l1"}
    """

    def distance(self, difference: Value, output: Value) -> Value:
        return _over_features(abs(difference), output, "mean")


@loss("as_is")
class AsIs(Loss):
    """The sum of the layer's own values. It is reported per frame, or else per sequence, or else as it is.

    Example: {"class": "eval", "from": "data", "eval": "source(0) ** 2", "loss": "as_is"}
    """

    as_error: bool = False
    """Only reports the sum, as an error."""

    needs_target = False

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        frames = ops.count(output, [dim for dim in output.dims if dim.is_batch or dim == output.data.time])
        return Terms(error=output, count=frames) if self.as_error else Terms(output, count=frames)
