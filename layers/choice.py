"""The choice layer, where a beam is made. docs/rec-layer.md states the rules of search."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.value import Beam, Value, newest_beam
from returnn_tf.network import Built, Context, Layer, config_code, layer
from returnn_tf.network.building import target_of
from returnn_tf.network.tasks import Task
from returnn_tf.options import from_options
from returnn_tf.tensor import BATCH, Dim


@dataclass(frozen=True, kw_only=True)
class ScheduledSampling:
    gold_mixin_prob: float = 0.0


def beam_to_extend(ctx: Context, *inputs: Value) -> Beam:
    if ctx.step is None:
        return newest_beam(inputs) or ops.start_beam(ctx.batch, ctx.dim("start", 1, "beam"))
    if ctx.scope.gate is not None or ctx.step.live[0].beam is not None:
        raise UserError("A search cannot run under a mask, or on the hypotheses of another search.")
    return ctx.step.search_beam()


def guessed_labels(ctx: Context, classes: Dim | None) -> Value | None:
    labels = ops.fill(0, [ctx.batch], "int32")
    return None if classes is None else ops.view(labels, labels.data.with_dtype("int32", classes))


@layer("choice")
class Choice(Layer):
    """In training, the target's label. In search, the labels of the best `beam_size` hypotheses.

    With several sources and targets, all combinations of labels compete, and "NAME/out_0", ... are the labels.

    Example: {"class": "rec", "from": "data", "target": "classes", "unit": {
                 "prob": {"class": "softmax", "from": ["data:source"], "target": "classes"},
                 "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 3, "search": True}}}
    """

    beam_size: int
    input_type: Literal["prob", "log_prob", "logits", "regression"] = "prob"
    """With "regression" there is no beam: search passes the input on."""
    search: bool | None = None
    """Searches, or does not, in every task."""
    add_to_beam_scores: bool | None = None
    """For a choice that takes its target: adds that label's score to each hypothesis. By default it does if other
    choices of its loop search."""
    prob_scale: float = 1.0
    base_beam_score_scale: float = 1.0
    random_sample_scale: float = 0.0
    """Adds that much Gumbel noise to the scores. With 1 and a beam of 1, search draws from the distribution."""
    length_normalization: bool = True
    """Lets ended hypotheses compete by their score per step."""
    length_normalization_exponent: float = 1.0
    source_beam_sizes: Sequence[int] | None = None
    """For several sources: how many of the best labels of each take part. By default `beam_size`."""
    keep_beams: bool = False
    """Every hypothesis goes on, with equally many labels."""
    cheating: bool | Literal["exclusive"] | None = False
    """The last place of the beam holds the target so far. With "exclusive", no other place does."""
    prefix: Value | None = None
    """Labels that every hypothesis must start with, such as "base:data:prefix"."""
    custom_score_combine: Callable[..., Any] | None = None
    """Gives each pair's score. Its keywords include scores_in [B, beam, labels], scores_base [B, beam, 1], end_flags
    [B, beam] and t."""
    scheduled_sampling: Mapping[str, Any] | Literal[False] | None = False
    """In training, draws the label from the input, but for the share "gold_mixin_prob" that stays the target's."""
    explicit_search_sources: Sequence[Value] | None = None
    """Layers whose choices come before this one. `custom_score_combine` finds them on its `layer`."""
    explicit_search_source: Value | None = None
    score_dependent: bool = True
    """If off, a [step-by-step graph](rasr.md) has an input for this choice's label, but no output for its scores."""

    inputs = "separate"
    recurrent = True

    def unread(self, ctx: Context) -> Collection[str]:
        for_search = ["prefix", "explicit_search_sources", "explicit_search_source"]
        if self._is_for_decoder(ctx) and not self.score_dependent:
            return ["from", *for_search]
        reads_input = self._samples(ctx) or self._scores_target(ctx)
        return () if self._searches(ctx) else for_search if reads_input else ["from", *for_search]

    def build(self, ctx: Context) -> Task[Value | None]:
        if self._is_for_decoder(ctx):
            return _exposed(ctx, self._decided(ctx))
        searches, truths = self._searches(ctx), []
        if searches and self.add_to_beam_scores is False:
            raise UserError("A choice that searches must add to the scores.", option="add_to_beam_scores")
        if (self.cheating or not searches) and not ctx.target_names:
            raise UserError("Without search, and with cheating, a choice reads its target. This one has none.")
        for name in ctx.target_names if self.cheating or not searches else ():
            truth: Built | None = yield target_of(ctx, name, whole=False)
            if truth is None:
                return None
            ctx.origins += truth.origins
            truths.append(truth.value)
        if searches:
            labels = ctx.sources if self.input_type == "regression" else self._search(ctx, truths)
        elif ctx.sources and self._scores_target(ctx):
            labels = self._forced(ctx, truths)
        else:
            labels = [self._sampled(ctx, *pair) for pair in zip(ctx.sources, truths, strict=False)] or truths
        return _exposed(ctx, labels)

    def guess(self, ctx: Context) -> Value | None:
        return super().guess(ctx) if self.input_type == "regression" else guessed_labels(ctx, ctx.declared_dim)

    def _searches(self, ctx: Context) -> bool:
        return ctx.mode.search if self.search is None else self.search

    def _is_for_decoder(self, ctx: Context) -> bool:
        in_its_loop = ctx.scope.trace is not None and ctx.scope.trace.path == ctx.mode.stepwise
        return in_its_loop and self._searches(ctx) and self.input_type != "regression"

    def _decided(self, ctx: Context) -> list[Value]:
        assert ctx.step is not None
        name = ctx.path.removeprefix(f"{ctx.mode.stepwise}/")
        if not self.score_dependent:
            return [ctx.step.decided(name, ctx.out_dim(), None)]
        self._check_sources(ctx)
        scores = [self._log_probabilities(ctx, i) for i in range(len(ctx.sources))]
        return [ctx.step.decided(name + f"_{i}" * (len(scores) > 1), x.feature, x) for i, x in enumerate(scores)]

    def _scores_target(self, ctx: Context) -> bool:
        by_default = ctx.mode.search and ctx.step is not None and ctx.step.incoming is not None
        wanted = by_default if self.add_to_beam_scores is None else self.add_to_beam_scores
        return wanted and self.input_type != "regression"

    def _forced(self, ctx: Context, truths: list[Value]) -> list[Value]:
        """Each hypothesis stays in its place, and goes on with the target."""
        self._check_sources(ctx)
        parent = beam_to_extend(ctx, *ctx.sources)
        dim, scores = ctx.dim("beam", parent.dim.size, "beam"), parent.scores
        for i, truth in enumerate(truths[: len(ctx.sources)]):
            each = self._log_probabilities(ctx, i)
            own = _scaled(ops.gather(each, truth, each.feature), self.prob_scale)
            scores = scores + (
                own if ctx.step is None or ctx.step.ended is None else ops.where(ctx.step.ended, 0.0, own)
            )
            ctx.shown.update(_search_state(ctx, parent, each, each + parent.scores))
        places = ops.broadcast(ops.positions(dim), [ctx.batch])
        beam = Beam(dim, ops.rename(bare(scores), {parent.dim: dim}), parent, places)
        if ctx.step is not None:
            ctx.step.beam = beam
        return [replace(ops.broadcast(beam.adopt(truth), [dim]), beam=beam) for truth in truths]

    def _samples(self, ctx: Context) -> bool:
        return ctx.mode.train and isinstance(self.scheduled_sampling, Mapping) and bool(self.scheduled_sampling)

    def _sampled(self, ctx: Context, x: Value, truth: Value) -> Value:
        with blame(option="scheduled_sampling"):
            options = from_options(ScheduledSampling, self.scheduled_sampling or {})
        if self.input_type != "regression":
            noisy = ops.log_probabilities(x, self.input_type) + _gumbel(ctx, x)
            x = ops.reduce(noisy, "argmax", [x.feature])
        return ops.where(ctx.random([ctx.batch]) < options.gold_mixin_prob, *ctx.align([truth, x]))

    def _check_sources(self, ctx: Context) -> None:
        if self.beam_size < 1 or not ctx.sources or any(x.data.own_axes != (x.data.feature,) for x in ctx.sources):
            found = ", ".join(str(x.data) for x in ctx.sources)
            raise UserError(f"A choice needs a beam_size of at least 1, and sources [B, F]. It has {found or 'none'}.")
        if any(x.feature.size == 0 for x in ctx.sources):
            raise UserError("A source has no classes to choose from. Give the target's stream a dim of at least 1.")

    def _search(self, ctx: Context, truths: list[Value]) -> list[Value]:
        self._check_sources(ctx)
        parent, dim = beam_to_extend(ctx, *ctx.sources), ctx.dim("beam", self.beam_size, "beam")
        scores = [self._label_scores(ctx, i) for i in range(len(ctx.sources))]
        joint, decode = (scores[0], lambda chosen: [chosen]) if len(scores) == 1 else self._combinations(ctx, scores)
        candidates = ops.Candidates(parent, self._pair_scores(ctx, parent, joint), joint.feature)
        ctx.shown.update(_search_state(ctx, parent, joint, candidates.table))
        beam, chosen = candidates.take(self._select(ctx, candidates, dim, truths), dim)
        if ctx.step is not None:
            ctx.step.beam, ctx.step.normalizes_scores = beam, self.length_normalization
            chosen = replace(chosen, live=ctx.step.live)
        return decode(chosen)

    def _log_probabilities(self, ctx: Context, i: int) -> Value:
        x = ctx.sources[i]
        labels = (ctx.targets[i].data.sparse if i < len(ctx.targets) else None) or x.feature
        scores = ops.log_probabilities(x, self.input_type)
        return ops.rename(scores, {x.feature: labels}) if labels.size == (x.feature.size or -1) else scores

    def _label_scores(self, ctx: Context, i: int) -> Value:
        scores, step = self._log_probabilities(ctx, i), ctx.step
        label = scores.extent(scores.feature).positions
        if self.prefix is not None and i == 0:
            with blame(option="prefix"):
                forced = ops.gather(
                    self.prefix, step.index if step else ops.constant(0), ctx.axis(self.prefix, "T"), outside=-1
                )
            scores = ops.where((forced < 0) | ops.elementwise("equal", label, forced), scores, -math.inf)
        if step is not None and step.ended is not None:
            scores = ops.where(step.ended, ops.where(label > 0, -math.inf, 0.0), scores)
        return scores

    def _combinations(self, ctx: Context, scores: list[Value]) -> tuple[Value, Callable[[Value], list[Value]]]:
        """The scores of all combinations of each source's best labels, and the way back from one to its labels."""
        sizes = self.source_beam_sizes or [self.beam_size] * len(scores)
        if len(sizes) != len(scores) or self.cheating:
            raise UserError("Several sources need a source_beam_sizes entry each, and do not go with cheating.")
        dims = [
            ctx.dim(f"best{i}", min(size, int(x.feature)), "feature")
            for i, (x, size) in enumerate(zip(scores, sizes, strict=True))
        ]
        best, labels = zip(*(ops.top_k(x, x.feature, dim) for x, dim in zip(scores, dims, strict=True)), strict=True)
        joint = ops.merge(functools.reduce(operator.add, best), dims)

        def decode(chosen: Value) -> list[Value]:
            ranks = [(chosen // math.prod(map(int, dims[i + 1 :]))) % int(dim) for i, dim in enumerate(dims)]
            return list(map(ops.gather, labels, ranks, dims))

        return joint, decode

    def _pair_scores(self, ctx: Context, parent: Beam, scores: Value) -> Value:
        base, step = parent.scores, ctx.step
        ended = step.ended if step else None
        if self.length_normalization and step is not None and ended is not None:
            t = ops.cast(ops.maximum(step.index, 1), "float32")
            base = base * ops.where(ended, ((t + 1) / t) ** self.length_normalization_exponent, 1.0)
        if self.custom_score_combine is not None:
            return _custom_scores(
                ctx, self.custom_score_combine, parent, scores, base, self.explicit_search_sources or ()
            )
        total = _scaled(scores, self.prob_scale) + _scaled(base, self.base_beam_score_scale)
        if not self.random_sample_scale:
            return total
        noise = self.random_sample_scale * _gumbel(ctx, total)
        return total + (noise if ended is None else ops.where(ended, 0.0, noise))

    def _select(self, ctx: Context, candidates: ops.Candidates, dim: Dim, truths: list[Value]) -> Value:
        parent, starting = candidates.parent, _starts(ctx, candidates.parent)
        if self.keep_beams:
            if int(dim) % int(parent.dim):
                raise UserError(
                    f"beam_size must be a multiple of the {parent.dim.size} that come in.", option="keep_beams"
                )
            return ops.where(starting, candidates.best(dim), candidates.best_of_each(dim))
        if not self.cheating:
            return candidates.best(dim)
        true_pair = ops.where(starting, 0, int(parent.dim) - 1) * candidates.count + truths[0]
        others = candidates.best(dim, but=true_pair if self.cheating == "exclusive" else None)
        return ops.where(ops.positions(dim) < int(dim) - 1, others, true_pair)


def _exposed(ctx: Context, labels: Sequence[Value]) -> Value:
    for i, label in enumerate(labels):
        ctx.expose(f"out_{i}", label)
    return labels[0]


def _scaled(scores: Value, factor: float) -> Value:
    """What is impossible stays so, whatever the factor."""
    return scores if factor == 1 else ops.where(scores > -math.inf, scores * factor, -math.inf)


def _gumbel(ctx: Context, like: Value) -> Value:
    uniform = ops.maximum(ctx.random([like.extent(dim) for dim in like.dims]), 1e-20)
    return replace(-ops.elementwise("log", -ops.elementwise("log", uniform)), beam=like.beam)


def _unfolded(ctx: Context, parent: Beam, x: Value, *own: Dim) -> Value:
    """[B, place, ...]: config code sees the beam that comes in as an axis of its own."""
    place = ctx.dim("place", parent.dim.size)
    x = ops.broadcast(bare(parent.adopt(x)), [ctx.batch, parent.dim])
    return ops.transpose(ops.rename(x, {parent.dim: place}), (BATCH, place, *own))


def _search_state(ctx: Context, parent: Beam, scores: Value, combined: Value) -> dict[str, Callable[[], Value]]:
    one = ctx.dim("one", 1)
    return {
        "search_scores_in": lambda: _unfolded(ctx, parent, scores, scores.feature),
        "search_scores_base": lambda: _unfolded(ctx, parent, ops.broadcast(parent.scores, [one]), one),
        "search_scores_combined": lambda: _unfolded(ctx, parent, combined, scores.feature),
    }


def _custom_scores(
    ctx: Context, combine: Callable[..., Any], parent: Beam, scores: Value, base: Value, explicit: Sequence[Value]
) -> Value:
    place, step, unfolded = ctx.dim("place", parent.dim.size), ctx.step, functools.partial(_unfolded, ctx, parent)
    ended = step.ended if step and step.ended is not None else ops.constant(False)
    arguments = [unfolded(scores, scores.feature), unfolded(base), unfolded(ended)]
    arguments += [
        replace(step.index, live=()) if step else ops.constant(0),
        ops.where(_starts(ctx, parent), 1, int(place)),
    ]
    arguments += [replace(ops.broadcast(parent.adopt(x), [ctx.batch, parent.dim]), beam=parent) for x in explicit]
    combined = replace(ops.rename(config_code.custom_scores(ctx, combine, arguments), {place: parent.dim}), beam=parent)
    return ops.where(combined > -math.inf, combined, -math.inf)  # recombining impossible hypotheses gives NaN


def _starts(ctx: Context, parent: Beam) -> Value:
    """At the first step, only the first place of the beam that comes in holds a hypothesis."""
    step = ctx.step
    return replace(step.index < 1, live=()) if step and parent is step.incoming else ops.constant(False)
