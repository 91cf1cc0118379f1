"""Layers that make and end a beam."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Beam, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.building import target_of
from returnn_tf.network.tasks import Task


@layer("choice")
class Choice(Layer):
    """In training, the target's label. In search, the labels of the best `beam_size` hypotheses."""

    beam_size: int
    input_type: Literal["prob", "log_prob", "logits"] = "prob"
    search: bool | None = None
    """Searches, or does not, in every task."""
    prob_scale: float = 1.0
    base_beam_score_scale: float = 1.0
    length_normalization: bool = True
    """Lets ended hypotheses compete by their score per step."""
    length_normalization_exponent: float = 1.0

    inputs = "separate"
    recurrent = True

    def searches(self, ctx: Context) -> bool:
        return ctx.mode.search if self.search is None else self.search

    def unread(self, ctx: Context) -> Collection[str]:
        return () if self.searches(ctx) else ["from"]

    def build(self, ctx: Context) -> Task[Value | None]:
        if self.searches(ctx):
            return self._search(ctx)
        if not ctx.target_names:
            raise UserError("Without search, a choice gives its target, but this one has none.")
        target = yield target_of(ctx, ctx.target_names[0], whole=False)
        return target and target.value

    def guess(self, ctx: Context) -> Value | None:
        if ctx.declared_dim is None:
            return None
        labels = ops.fill(0, [ctx.batch], "int32")
        return ops.view(labels, labels.data.with_dtype("int32", ctx.declared_dim))

    def _search(self, ctx: Context) -> Value:
        if self.beam_size < 1 or len(ctx.sources) != 1 or len(ctx.sources[0].data.own_axes) != 1:
            raise UserError("A choice needs a beam_size of at least 1, and one source with only batch and features.")
        x, step = ctx.sources[0], ctx.step
        labels = ctx.out_dim(x.feature)
        scores = ops.rename(ops.log_probabilities(x, self.input_type), {x.feature: labels})
        parent = step.search_beam() if step else x.beam or ops.start_beam(ctx.batch, ctx.dim("start", 1, "beam"))
        base = self._base_scores(ctx, parent)
        scores = scores * self.prob_scale if self.prob_scale != 1 else scores
        if step is not None and step.ended is not None:
            scores = ops.where(step.ended, ops.where(ops.positions(labels) > 0, -math.inf, 0.0), scores)
        beam, chosen = ops.extend_beam(parent, base + scores, labels, ctx.dim("beam", self.beam_size, "beam"))
        if step is not None:
            step.beam, step.normalizes_scores = beam, self.length_normalization
        return replace(chosen, live=step.live if step else ())

    def _base_scores(self, ctx: Context, parent: Beam) -> Value:
        scores, step = parent.scores, ctx.step
        if self.length_normalization and step is not None and step.ended is not None:
            t = ops.cast(ops.maximum(step.index, 1), "float32")
            scores = scores * ops.where(step.ended, ((t + 1) / t) ** self.length_normalization_exponent, 1.0)
        return scores * self.base_beam_score_scale if self.base_beam_score_scale != 1 else scores


@layer("decide")
class Decide(Layer):
    """The hypothesis with the best score. An input without a beam passes as it is."""

    length_normalization: bool = False
    """First divides each score by the length of its hypothesis."""

    inputs = "separate"
    follows_sources = True
    unsupported = ("search", "add_to_beam_scores")

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        if x.beam is None:
            return x
        scores = x.beam.scores
        if self.length_normalization:
            scores = scores / ops.cast(x.extent(ctx.axis(x, "T")).counts, "float32")
        return ops.best_hypothesis(x, x.beam, scores)
