"""CTC prefix beam search. It is an ordinary loop over the frames, with a choice of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.step import LoopShape
from returnn_tf.graph.value import Beam, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.tasks import Task
from returnn_tf.network.unit import Unit
from returnn_tf.tensor import Dim

from .choice import beam_to_extend, guessed_labels

# Prefixes are told apart by a hash. The product of these two fits into int64.
_MODULUS, _BASE = 2**43 - 57, 1_000_003
_NEVER = -1e30


def _log_add(a: Value, b: Value) -> Value:
    return ops.maximum(a, b) + ops.elementwise("softplus", -abs(a - b))


def _blank(index: int, labels: Dim) -> int:
    if not -int(labels) <= index < int(labels):
        raise UserError(f"There are only {labels.size} labels.", option="blank_index")
    return index % int(labels)


@layer("ctc_choice")
class CtcChoice(Layer):
    """One frame of CTC prefix beam search, for a rec unit: the label that a hypothesis gains, or else the blank.

    A hypothesis is a label sequence, and its score sums over its alignments. The sources are the frame's log
    probabilities and, if wanted, a score to add for each label that is gained.

    Example: {"scores": {"class": "linear", "from": "data", "n_out": 5, "activation": "log_softmax"},
              "output": {"class": "rec", "from": "scores", "unit": {
                  "output": {"class": "ctc_choice", "from": "data:source", "beam_size": 3}}}}
    """

    beam_size: int
    blank_index: int = -1

    inputs = "separate"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        if ctx.step is None or ctx.step.ended is not None or len(ctx.sources) not in (1, 2):
            raise UserError("This layer needs one or two sources, and a loop around it that runs over the frames.")
        frame, parent = ops.maximum(ctx.sources[0], _NEVER), beam_to_extend(ctx)
        labels, label = frame.feature, ops.positions(frame.feature)
        blank, alive = _blank(self.blank_index, labels), parent.scores > -math.inf
        by_blank = ops.where(alive, ctx.state("by blank", ops.constant(0.0)), _NEVER)
        by_label = ops.where(alive, ctx.state("by label", ops.constant(_NEVER)), _NEVER)
        last = ctx.state("last", ops.constant(blank))
        prefix = ctx.state("prefix", ops.constant(1, dtype="int64"))
        shorter = ctx.state("shorter", ops.constant(0, dtype="int64"))

        total = _log_add(by_blank, by_label)
        longer = frame + ops.where(ops.elementwise("equal", label, last), by_blank, total) + self._bonus(ctx, labels)
        joining, is_known = _merge(
            parent, longer, prefix, ops.where(alive, shorter, 0), last, ctx.dim("other", parent.dim.size)
        )
        by_blank = total + ops.gather(frame, ops.constant(blank), labels)
        by_label = _log_add(by_label + ops.gather(frame, last, labels), joining)
        scores = ops.where(
            ops.elementwise("equal", label, blank), _log_add(by_blank, by_label), ops.where(is_known, _NEVER, longer)
        )

        candidates = ops.Candidates(parent, ops.where(scores > _NEVER / 2, scores, -math.inf), labels)
        dim = ctx.dim("beam", self.beam_size, "beam")
        ctx.step.beam, chosen = candidates.take(candidates.best(dim), dim)
        same = ops.elementwise("equal", chosen, blank)
        gained = ops.view(chosen, chosen.data.with_dtype("int32"))
        ctx.update("by blank", ops.where(same, by_blank, _NEVER))
        ctx.update("by label", ops.where(same, by_label, ops.maximum(ctx.step.beam.scores, _NEVER)))
        ctx.update("last", ops.where(same, last, gained))
        ctx.update("prefix", ops.where(same, prefix, (prefix * _BASE + ops.cast(gained, "int64") + 1) % _MODULUS))
        ctx.update("shorter", ops.where(same, shorter, prefix))
        return replace(chosen, live=ctx.step.live)

    def guess(self, ctx: Context) -> Value | None:
        return guessed_labels(ctx, ctx.sources[0].feature if ctx.sources else None)

    def _bonus(self, ctx: Context, labels: Dim) -> Value | float:
        if len(ctx.sources) == 1:
            return 0.0
        bonus = ops.maximum(ctx.sources[1], _NEVER)
        if bonus.feature.size == labels.size:
            return ops.rename(bonus, {bonus.feature: labels})
        if int(bonus.feature) != int(labels) - 1:
            raise UserError(
                f"The added scores {bonus.data} need an entry for each of {labels.size} labels, or all but the blank."
            )
        label, blank = ops.positions(labels), _blank(self.blank_index, labels)
        return ops.gather(bonus, ops.where(label > blank, label - 1, label), bonus.feature, outside=0)


def _merge(beam: Beam, longer: Value, prefix: Value, shorter: Value, last: Value, other: Dim) -> tuple[Value, Value]:
    """Where one hypothesis plus a label is another of the beam, the two are one.

    Returns the score that each hypothesis gets that way, and which pairs of a hypothesis and a label are such.
    """

    def of_other(x: Value) -> Value:
        return ops.rename(ops.broadcast(bare(x), [beam.dim]), {beam.dim: other})

    labels = longer.feature
    continues = ops.elementwise("equal", ops.broadcast(bare(prefix), [beam.dim]), of_other(shorter))
    gained = ops.where(continues, ops.gather(bare(longer), of_other(last), labels), _NEVER)
    joining = ops.rename(ops.reduce(gained, "max", [beam.dim]), {other: beam.dim})
    is_known = ops.reduce(continues & ops.elementwise("equal", ops.positions(labels), of_other(last)), "any", [other])
    return replace(joining, beam=beam), replace(is_known, beam=beam)


@layer("ctc_prefix_search")
class CtcPrefixSearch(Layer):
    """The best label sequences of a CTC output, as a beam: [B, T, labels and blank] -> [B, U] labels.

    Example: {"prob": {"class": "softmax", "from": "data", "n_out": 6},
              "output": {"class": "ctc_prefix_search", "from": "prob", "beam_size": 4, "lm_scale": 0.3, "lm": {
                  "state": {"class": "rec", "unit": "lstm", "from": "data", "n_out": 8},
                  "output": {"class": "softmax", "from": "state", "n_out": 5}}}}
    """

    beam_size: int
    input_type: Literal["prob", "log_prob", "logits"] = "prob"
    blank_index: int = -1
    """If the blank is the last label, the result has one class fewer than the input."""
    lm: Mapping[str, Any] | None = None
    """A subnetwork that reads the label before as "data", and gives the probabilities of the next. Its parameters are
    named NAME/rec/lm/..."""
    lm_scale: float = 1.0
    lm_start_label: int = 0
    label_bonus: float = 0.0
    """Is added to the score for each label."""

    recurrent = True

    def build(self, ctx: Context) -> Task[Value]:
        scores = ops.log_probabilities(ctx.input, self.input_type)
        frames, labels = scores.extent(ctx.axis(scores, "T")), scores.feature
        blank = _blank(self.blank_index, labels)
        classes = labels - 1 if blank == int(labels) - 1 else labels
        shape = LoopShape(ctx.dim("steps"), ctx.batch, frames.counts, frames, frames.dim, open_ended=False)
        path = yield Unit(ctx, self._unit(blank, classes), shape, scores, include_eos=True, may_move_work=False).build()
        ctx.parts.clear()
        found = ops.compress(path, ops.elementwise("not_equal", path, blank), frames.dim, ctx.dim("labels"))
        known = ctx.targets[0].data.sparse if ctx.targets else None
        return ops.view(found, replace(found.data, sparse=known if known and known.size == classes.size else classes))

    def _unit(self, blank: int, classes: Dim) -> dict[str, Any]:
        choice = {
            "class": "ctc_choice",
            "beam_size": self.beam_size,
            "blank_index": blank,
            "from": ["data:source", "bonus"],
        }
        names = {"scale": self.lm_scale, "bonus": self.label_bonus}
        bonus = {"class": "eval", "from": "lm", "eval": "scale * safe_log(source(0)) + bonus", "eval_locals": names}
        if self.lm is None:
            return {"output": choice, "bonus": {**bonus, "from": "data:source", "eval": "bonus"}}
        return {
            "output": {**choice, "initial_output": self.lm_start_label},
            "gained": {
                "class": "compare",
                "from": "output",
                "kind": "not_equal",
                "value": blank,
                "initial_output": True,
            },
            "label": {"class": "switch", "condition": "prev:gained", "true_from": "prev:output", "false_from": 0},
            "word": {"class": "reinterpret_data", "from": "label", "set_sparse_dim": classes},
            "lm": {
                "class": "masked_computation",
                "from": "word",
                "mask": "prev:gained",
                "unit": {"class": "subnetwork", "from": "data", "subnetwork": self.lm},
            },
            "bonus": bonus,
        }
