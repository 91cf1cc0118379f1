"""Layers and losses that read or end a beam."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.value import Beam, Value
from returnn_tf.network import Context, Layer, Loss, Terms, layer, loss
from returnn_tf.network.definition import define_loss


def beam_of(x: Value) -> Beam:
    if x.beam is None:
        raise UserError(
            f"This needs a beam, but its input {x.data} has none. Set only_on_search, or `search` on the choice."
        )
    return x.beam


@layer("decide")
class Decide(Layer):
    """The hypothesis with the best score. An input without a beam passes as it is.

    Example: {"prob": {"class": "softmax", "from": "mean", "n_out": 4},
              "mean": {"class": "reduce", "from": "data", "mode": "mean", "axis": "T"},
              "labels": {"class": "choice", "from": "prob", "beam_size": 2, "search": True},
              "output": {"class": "decide", "from": "labels"}}
    """

    length_normalization: bool = False
    """First divides each score by the length of its hypothesis."""

    inputs = "separate"
    follows_sources = True
    unsupported = ("search", "add_to_beam_scores")

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        if x.beam is None:
            return x
        if ctx.step is not None and ctx.step.beam is not None:
            raise UserError("A search cannot be decided while it goes on. Move this layer out of the unit.")
        scores = x.beam.scores
        if self.length_normalization:
            scores = scores / ops.cast(x.extent(ctx.axis(x, "T")).counts, "float32")
        ctx.shown["decided_score"] = functools.partial(ops.best_hypothesis, x.beam.scores, x.beam, scores)
        return ops.best_hypothesis(x, x.beam, scores)


@layer("choice_get_beam_scores")
class BeamScores(Layer):
    """The scores of the beam that its source has: [B]. In a loop, they are those right after that choice.

    Example: {"prob": {"class": "softmax", "from": "mean", "n_out": 4},
              "mean": {"class": "reduce", "from": "data", "mode": "mean", "axis": "T"},
              "labels": {"class": "choice", "from": "prob", "beam_size": 2, "search": True},
              "output": {"class": "choice_get_beam_scores", "from": "labels"}}
    """

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        return beam_of(ctx.join(ctx.sources)).scores

    def guess(self, ctx: Context) -> Value:
        return ops.fill(0, [ctx.batch])


@layer("choice_get_src_beams")
class SourceBeams(Layer):
    """For each hypothesis of a choice, the place in the beam that it continues: [B].

    Example: {"prob": {"class": "softmax", "from": "mean", "n_out": 4},
              "mean": {"class": "reduce", "from": "data", "mode": "mean", "axis": "T"},
              "labels": {"class": "choice", "from": "prob", "beam_size": 2, "search": True},
              "output": {"class": "choice_get_src_beams", "from": "labels"}}
    """

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        beam = beam_of(ctx.join(ctx.sources))
        if beam.bare_sources is None:
            raise UserError("The source must be a choice of the same step.", option="from")
        return replace(beam.bare_sources, beam=beam)

    def guess(self, ctx: Context) -> Value:
        return ops.fill(0, [ctx.batch], "int32")


@loss("expected_loss")
class ExpectedLoss(Loss):
    """Minimum-risk training: another loss of each hypothesis, weighted by the softmax of the beam's scores.

    Example: {"beam": {"class": "rec", "from": "data", "unit": {
                  "prob": {"class": "softmax", "from": "data:source", "n_out": 5},
                  "output": {"class": "choice", "from": "prob", "beam_size": 3, "search": True}}},
              "output": {"class": "copy", "from": "beam", "target": "labels", "loss": "expected_loss",
                         "loss_opts": {"loss": {"class": "edit_distance"}, "loss_kind": "error"}}}
    """

    loss: Mapping[str, Any]
    """The other loss, as its "class" and options."""
    loss_kind: Literal["error", "value"]
    """Whether to take its error or its score."""
    norm_scores: bool = True
    """If off, the weights are the exponentials of the scores."""
    norm_scores_stop_gradient: bool = True
    """The denominator of the softmax gets no gradient."""
    divide_beam_size: bool = True
    subtract_average_loss: bool = True
    loss_correction_grad_only: bool = False
    """Subtracts the beam's average for the gradient only, not in the score."""

    takes_beam = True
    recurrent = True

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        beam, options = beam_of(output), dict(self.loss)
        terms = define_loss(str(options.pop("class", "")), options).build(ctx, output, target)
        if (each := terms.error if self.loss_kind == "error" else terms.score) is None:
            raise UserError(f"The loss {self.loss['class']} has no {self.loss_kind}.", option="loss_opts")
        losses = bare(ops.reduce(ops.cast(each, "float32"), "sum", each.data.own_axes))
        scores = beam.bare_scores
        if self.norm_scores:
            total = ops.reduce(scores, "logsumexp", [beam.dim])
            scores = scores - (ops.stop_gradient(total) if self.norm_scores_stop_gradient else total)
        weights = ops.elementwise("exp", scores) / (int(beam.dim) if self.divide_beam_size else 1)
        risk = weights * losses
        if self.subtract_average_loss:
            correction = weights * ops.reduce(losses, "mean", [beam.dim])
            risk = risk - correction
            if self.loss_correction_grad_only:
                risk = risk + ops.stop_gradient(correction)
        count = ops.count(each, each.data.own_axes) if terms.count is None else terms.count
        return Terms(risk, count=ops.broadcast(bare(count), [ctx.batch, beam.dim]))


@loss("search_score")
class SearchScore(Loss):
    """The negative score of each hypothesis, per label. With `cheating` and a beam of 1, that is the target's.

    On a `decide` layer, it is that of the best hypothesis.

    Example: {"beam": {"class": "rec", "from": "data", "unit": {
                  "prob": {"class": "softmax", "from": "data:source", "n_out": 5},
                  "output": {"class": "choice", "from": "prob", "beam_size": 3, "search": True}}},
              "output": {"class": "copy", "from": "beam", "loss": "search_score"}}
    """

    needs_target = False
    takes_beam = True
    recurrent = True

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        scores = ctx.shown["decided_score"]() if "decided_score" in ctx.shown else beam_of(output).scores
        count = ops.count(output, [dim for dim in output.data.own_axes if dim.dynamic])
        return Terms(-scores, count=ops.broadcast(count, [ctx.batch, *map(scores.extent, scores.dims)]))
