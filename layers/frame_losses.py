"""Losses that compare an output with its target frame by frame."""

from __future__ import annotations

import math
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.matching import Matching
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Loss, Terms, loss


def beside(ctx: Context, output: Value, target: Value) -> Value:
    """The target on the axes of the output. Their lengths are checked when the graph runs."""
    classes = target.data.classes_or_feature
    if classes and output.data.feature and classes.size not in (None, output.feature.size):
        raise UserError(f"The output {output.data} does not have the size of its target {target.data}. Remove n_out.")
    what = f"The target {ctx.target_names[0]!r} and the output of the layer {ctx.path!r}"
    own, theirs = (
        [dim for dim in a.data.own_axes if dim.dynamic and dim not in b.dims]
        for a, b in ((target, output), (output, target))
    )
    if len(own) > len(theirs):
        raise UserError(f"The target {target.data} has a time axis that the output {output.data} lacks.")
    for dim, other in zip(own, theirs, strict=False):
        target = ops.match_dim(target, dim, output.extent(other), what)
    return ops.rename(target, Matching().pairs(target.data, output.data))


def frame_errors(output: Value, target: Value) -> Value:
    """Where the largest output is not at the label, or at the largest target."""
    label = target if target.data.sparse else ops.reduce(target, "argmax", [output.feature])
    return ops.elementwise("not_equal", ops.reduce(output, "argmax", [output.feature]), label)


@loss("ce")
class CrossEntropy(Loss):
    """The cross-entropy of each frame, against a label or a distribution. The error is the share of wrong frames."""

    input_type: Literal["prob", "log_prob", "logits"] = "prob"
    label_smoothing: float = 0.0
    """The mass that the wrong labels share. The entropy of that target is subtracted."""
    focal_loss_factor: float = 0.0
    """Weights each frame by (1 - p) to this power."""
    use_fused: bool = True
    """Has no effect."""

    unsupported = ("label_smoothing_gaussian", "debug_dump", "safe_log_opts", "fake_upper_bound")

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        target, classes = beside(ctx, output, target), output.feature
        log_probs = ops.log_probabilities(output, self.input_type)
        errors = frame_errors(output if output.logits is None else output.logits, target)
        if target.data.sparse is None:
            if self.label_smoothing or self.focal_loss_factor:
                raise UserError("label_smoothing and focal_loss_factor need labels as the target.", option="loss_opts")
            return Terms(-ops.reduce(target * log_probs, "sum", [classes]), errors)
        of_label = ops.gather(log_probs, target, classes)
        score = self._smoothed(log_probs, of_label) if self.label_smoothing else -of_label
        if self.focal_loss_factor:
            score = score * (1 - ops.elementwise("exp", of_label)) ** self.focal_loss_factor
        return Terms(score, errors)

    def _smoothed(self, log_probs: Value, of_label: Value) -> Value:
        high, low = 1 - self.label_smoothing, self.label_smoothing / max(int(log_probs.feature) - 1, 1)
        entropy = -high * math.log(high or 1) - self.label_smoothing * math.log(low)
        return -(high - low) * of_label - low * ops.reduce(log_probs, "sum", [log_probs.feature]) - entropy
