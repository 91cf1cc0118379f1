"""CTC, and the layers that align labels to frames."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import alignments
from returnn_tf.graph.ops.alignments import Aligned, Lattice, time_of
from returnn_tf.graph.value import Value
from returnn_tf.log import log
from returnn_tf.network import Context, Layer, Loss, Terms, layer, loss
from returnn_tf.network.building import target_of
from returnn_tf.network.record import Receiver, Tap
from returnn_tf.network.tasks import Task
from returnn_tf.options import from_options
from returnn_tf.tensor import Dim

from .external import from_rasr
from .sequence_losses import label_errors

InputType = Literal["prob", "log_prob", "logits"]


def count_unalignable(ctx: Context, aligned: Aligned) -> Aligned:
    """Has the log say, after each pass over a dataset, how many targets had no alignment."""
    if not (ctx.mode.score or (ctx.definition.loss is None and (ctx.path == "output" or ctx.shared.is_output_layer))):
        return aligned  # such a task may have no targets

    @contextmanager
    def counting() -> Iterator[Receiver]:
        failed: list[str] = []

        def receive(tags: Sequence[str], values: Mapping[str, Sequence[np.ndarray]]) -> None:
            failed.extend(tag for tag, alignable in zip(tags, values["alignable"], strict=True) if not alignable.all())

        yield receive
        if failed:
            log.warning(
                f"Layer {ctx.path!r}: {len(failed)} of the targets cannot be aligned, and gave no loss, gradient or "
                f"alignment. The first is that of {failed[0]}. The usual cause is too few frames for the labels."
            )

    scope = ctx.scope
    while scope.parent is not None and not aligned.alignable.wire.node.loops:  # a loss is built after its loop
        scope = scope.parent
    scope.record.taps.append(Tap({"alignable": aligned.alignable}, counting))
    return aligned


@dataclass(frozen=True, kw_only=True)
class CtcOptions:
    ctc_merge_repeated: bool = True
    label_loop: bool = True
    preprocess_collapse_repeated: bool = False
    ignore_longer_outputs_than_inputs: bool = True  # they always are

    unsupported = ("blank_index", "time_major")

    def lattice(self, log_probs: Value, labels: Value) -> Lattice:
        labels = alignments.without_repeats(labels) if self.preprocess_collapse_repeated else labels
        return Lattice(log_probs, labels, label_loop=self.ctc_merge_repeated and self.label_loop)


@dataclass(frozen=True, kw_only=True)
class CtcLossOptions(CtcOptions):
    logits_normalize: bool = True
    grad_wrt_softmax_in: bool = True

    def log_scores(self, output: Value, *, in_log_space: bool) -> Value:
        if self.logits_normalize and self.grad_wrt_softmax_in:
            return alignments.normalized(output, in_log_space=in_log_space)
        logits = output if in_log_space else ops.safe_log(output) if output.logits is None else output.logits
        if self.logits_normalize:
            return logits - ops.stop_gradient(ops.reduce(logits, "logsumexp", [logits.feature]))
        if not self.grad_wrt_softmax_in:
            return logits
        # The scores stay as they are, and their gradient gains the probabilities, as if a softmax had made them.
        total = ops.reduce(ops.elementwise("exp", logits), "sum", [logits.feature])
        return logits - (total - ops.stop_gradient(total))


def _require_room_for_blank(scores: Value, labels: Value) -> None:
    classes = labels.data.sparse
    if classes and classes.size and scores.feature.size != classes.size + 1:
        raise UserError(
            f"The labels {labels.data} and a blank need {classes.size + 1} classes, but the scores are {scores.data}."
        )


@loss("ctc")
class Ctc(Loss):
    """Connectionist temporal classification. The layer has one class more than the target: the last is the blank.

    Score and error (the edit distance) are per target label. A target that cannot be aligned gives no loss and no
    gradient, and is counted in the log. Further axes of the output, such as branches, each add their loss.

    Example: {"class": "softmax", "from": "data", "target": "labels", "loss": "ctc"}
    """

    beam_width: int = 100
    """Of the search for the error outside training. With 1, and always in training, it is greedy."""
    output_in_log_space: bool = False
    """The layer gives logits or log probabilities. A softmax or log_softmax needs no telling."""
    target_collapse_repeated: bool = False
    """Takes each run of equal labels in the target as one."""
    auto_clip_target_len: bool = False
    """Cuts each target to one less than its frames."""
    ctc_opts: Mapping[str, Any] | None = None
    """`ctc_merge_repeated` (or `label_loop`), `preprocess_collapse_repeated`, `ignore_longer_outputs_than_inputs`.
    Without `logits_normalize`, the scores need not sum to 1. Without `grad_wrt_softmax_in`, their gradient is minus the
    soft alignment, and not the probabilities less that."""
    use_viterbi: bool = False
    """Takes the best alignment, not the sum over all."""
    use_native: bool = False
    """Has no effect: the native op is used wherever it can be."""

    recurrent = True

    def out_dim(self, target: Dim) -> Dim:
        return target + 1

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        if self.beam_width < 1:
            raise UserError(f"beam_width must be 1 or more, not {self.beam_width}.", option="loss_opts")
        if target.data.sparse is None:
            raise UserError(f"The target must be labels, but is {target.data}.", option="target")
        _require_room_for_blank(output, target)
        with blame(option="loss_opts"):
            options = from_options(CtcLossOptions, self.ctc_opts or {})
        log_probs = options.log_scores(output, in_log_space=self.output_in_log_space or output.is_log_softmax)
        counts = target.extent(time_of(target)).counts
        labels = alignments.without_repeats(target) if self.target_collapse_repeated else target
        if self.auto_clip_target_len:
            room = ops.maximum(output.extent(time_of(output)).counts - 1, 0)
            labels = alignments.cut_to(labels, ops.minimum(labels.extent(time_of(labels)).counts, room))
        lattice = options.lattice(log_probs, labels)
        aligned = count_unalignable(ctx, lattice.best_path() if self.use_viterbi else lattice.full_sum())
        if ctx.mode.train or self.beam_width == 1:
            found = alignments.greedy_labels(log_probs)
        else:
            found = alignments.searched_labels(log_probs, self.beam_width)
        return Terms(-aligned.log_probability, label_errors(found, labels), counts)


@layer("ctc_loss")
class CtcLossLayer(Layer):
    """CTC's -log probability of the targets: [B, T, V] and [B, U] -> [B]. It is 0 if they cannot be aligned.

    Example: {"class": "ctc_loss", "logits": "data", "targets": "data:labels"}
    """

    logits: Value
    targets: Value
    logits_normalized: bool = False
    """The logits are log probabilities already."""
    blank_index: int = -1
    max_approx: bool = False
    """Takes the best alignment, not the sum over all."""
    label_loop: bool = True
    """A label may last several frames."""

    inputs = "none"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        log_probs = ops.log_probabilities(self.logits, "log_prob" if self.logits_normalized else "logits")
        lattice = Lattice(log_probs, self.targets, self.blank_index, self.label_loop)
        return -count_unalignable(ctx, lattice.best_path() if self.max_approx else lattice.full_sum()).log_probability


@layer("fast_bw")
class FastBaumWelch(Layer):
    """The soft alignment: each class's posterior in each frame, with no gradient. The blank is the last class.

    "LAYER/scores" is the log probability of the labels. The loss `via_layer` trains on this layer.

    Example: {"class": "fast_bw", "from": "data", "input_type": "logits", "align_target": "ctc",
              "align_target_key": "labels"}
    """

    align_target: Literal["ctc", "sprint"]
    """With "sprint", which needs RASR, a task that needs this layer's value is refused."""
    align_target_key: str | None = None
    """The key of the labels in `extern_data`. By default the config's target."""
    input_type: InputType = "log_prob"
    am_scale: float = 1.0
    """A factor on the log probabilities."""
    min_prob: float = 0.0
    """Raises smaller probabilities to this."""
    tdp_scale: float = 1.0
    """Has no effect, as CTC's transitions have no weights."""
    ctc_opts: Mapping[str, Any] | None = None
    """As for the loss `ctc`, but for the two that concern its softmax."""
    sprint_opts: Mapping[str, Any] | None = None

    recurrent = True
    unsupported = ("staircase_seq_len_source",)

    def build(self, ctx: Context) -> Task[Value | None]:
        if self.align_target == "sprint":
            shares = from_rasr(ctx, ctx.input)
            ctx.expose("scores", ops.reduce(shares, "sum", shares.data.own_axes))
            return ops.time_major(shares)
        key = self.align_target_key or ctx.scope.compilation.extern_data.default_target
        with blame(option="align_target_key"):
            labels = yield target_of(ctx, key, whole=True)
        if labels is None:
            return None
        log_probs = ops.stop_gradient(ops.log_probabilities(ctx.input, self.input_type))
        if self.min_prob > 0:
            log_probs = ops.maximum(log_probs, math.log(self.min_prob))
        with blame(option="ctc_opts"):
            lattice = from_options(CtcOptions, self.ctc_opts or {}).lattice(log_probs * self.am_scale, labels.value)
        aligned = count_unalignable(ctx, lattice.full_sum())
        ctx.expose("scores", aligned.log_probability)
        return ops.time_major(aligned.frames)


@layer("forced_align")
class ForcedAlign(Layer):
    """The best alignment of labels to frames: [B, T, V] -> [B, T] of classes. "LAYER/scores" is its log probability.

    Example: {"class": "forced_align", "from": "data", "align_target": "data:labels", "topology": "ctc",
              "input_type": "logits"}
    """

    align_target: Value
    topology: Literal["ctc", "rna"]
    """With "rna", each label takes exactly one frame, and equal neighbours need no blank between them."""
    input_type: InputType
    blank_idx: int = -1
    blank_included: bool = False
    """The classes of `align_target` count the blank."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        if not self.blank_included:
            _require_room_for_blank(ctx.input, self.align_target)
        log_probs = ops.stop_gradient(ops.log_probabilities(ctx.input, self.input_type))
        lattice = Lattice(log_probs, self.align_target, self.blank_idx, label_loop=self.topology == "ctc")
        aligned = count_unalignable(ctx, lattice.best_path())
        ctx.expose("scores", aligned.log_probability)
        return ops.time_major(aligned.frames)
