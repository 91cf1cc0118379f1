"""The rec layer."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops.beams import sole_hypothesis
from returnn_tf.graph.step import LoopShape
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Built, Context, Init, Layer, config_code, layer
from returnn_tf.network.scope import Scope
from returnn_tf.network.tasks import Task
from returnn_tf.network.unit import Unit, unit_scope
from returnn_tf.network.whole_sequences import build_unit
from returnn_tf.tensor import SINGLE_STEP, Axis, Dim

from .cells import CellUse, InitialState, make_cell, run_cell
from .operands import own_axis

_MAX_LEN_FROM = re.compile(r"""max_len_from\(\s*["'](?:base:)?(.*?)["']\s*\)""")


@layer("rec")
class Rec(Layer):
    """A recurrence: a named cell, or a dict of layers that is one step. The result is [T, B, ...].

    A cell whose input has no time axis does one step of the loop around it.

    Example: {"class": "rec", "from": "data", "unit": {
                 "output": {"class": "linear", "from": ["data:source", "prev:output"], "n_out": 3}}}
    """

    unit: str | Mapping[str, Any] = "lstm"
    unit_opts: Mapping[str, Any] | None = None
    direction: Literal[1, -1] | None = None
    axis: Axis | None = None
    """The axis to run over. By default the time axis of the input."""
    initial_state: InitialState = None
    """For a cell: a number, "zeros", "ones", "var" (learned) or a layer; or a dict of those for "c" and "h".
    "keep_over_epoch" starts each batch from the last state of the batch before."""
    input_projection: bool = True
    """If off, the input already holds the terms of the gates."""
    forward_weights_init: Init | None = None
    recurrent_weights_init: Init | None = None
    bias_init: Init | None = None
    max_seq_len: int | str | None = None
    """The most steps of a loop that has no given length. An expression may use `max_len_from('LAYER')`, which is each
    sequence's own length."""
    max_seq_len_via: Value | None = None
    """A layer that gives `max_seq_len`."""
    include_eos: bool = False
    """Keeps the step at which "end" first holds."""
    optimize_move_layers_out: bool | None = None
    """Lets work that is on no cycle run outside the loop. That is a matter of speed, but for
    [config code](config-code.md#in-a-rec-layer)."""
    back_prop: bool | None = None
    """If False, no gradient passes."""
    reverse_stochastic_var_order: bool = False
    """A [step-by-step graph](rasr.md) lists the unit's choices last first."""
    cheating: bool | str | None = False
    """Has no effect here: the option of `choice` does it all. Nor have the next two."""
    unroll: bool = False
    debug: bool | None = None

    recurrent = True
    unsupported = ("use_global_rec_step_offset",)

    def build(self, ctx: Context) -> Task[Value | None]:
        if isinstance(self.unit, str):
            y: Value | None = self._cell(ctx, self.unit)
        else:
            y = yield self._loop(ctx, self.unit)
        return ops.stop_gradient(y) if y is not None and self.back_prop is False else y

    def inner_names(self, ctx: Context) -> Scope | None:
        return None if isinstance(self.unit, str) else unit_scope(ctx, self.unit)

    def guess(self, ctx: Context) -> Value | None:
        return super().guess(ctx) if isinstance(self.unit, str) else None

    def _cell(self, ctx: Context, unit: str) -> Value:
        inits = self.forward_weights_init, self.recurrent_weights_init, self.bias_init
        cell = make_cell(unit, self.unit_opts)
        use = CellUse(ctx, ctx.out_dim(), *inits, self.input_projection)
        return run_cell(cell, use, self.initial_state, self._source_axis(ctx), reverse=self.direction == -1)

    def _source_axis(self, ctx: Context) -> Dim | None:
        if self.axis is None:
            return ctx.input.data.time
        return None if self.axis == SINGLE_STEP else own_axis(ctx, ctx.input, self.axis)

    def _loop(self, ctx: Context, layers: Mapping[str, Any]) -> Task[Value | None]:
        for option in ("unit_opts", "initial_state", "forward_weights_init", "recurrent_weights_init", "bias_init"):
            if getattr(self, option) is not None:
                raise UserError("This is an option of a named unit. In a dict, each layer has its own.", option=option)
        stepwise = ctx.path == ctx.mode.stepwise  # a decoder ends the loop, and has no targets
        frames = yield self._frames(ctx, layers, stepwise)
        open_ended = frames is None or ("end" in layers and _searches_freely(ctx, layers))
        limit = (yield self._limit(ctx, frames, stepwise or "end" in layers)) if open_ended else frames.counts
        if limit is None:
            return None
        searches = frames is None and ctx.mode.search
        limit = sole_hypothesis(limit) if searches else limit
        time = ctx.dim("time") if open_ended else frames.dim
        if frames is None and isinstance(self.axis, Dim):
            time = self.axis
        rows = ctx.rows_of(ctx.input) if ctx.sources else ctx.batch
        steps = ctx.dim("steps", (frames and frames.dim.size) or None)
        shape = LoopShape(
            steps, rows, limit, frames, time, open_ended, self.direction == -1, self.reverse_stochastic_var_order
        )
        if shape.reverse and open_ended:
            raise UserError("A loop that finds its own end cannot run backwards.", option="direction")
        move = self.optimize_move_layers_out
        move = ctx.config.get("optimize_move_layers_out", bool, True) if move is None else move
        source = ctx.input if ctx.sources else None
        return (yield build_unit(Unit(ctx, layers, shape, source, self.include_eos, move, searches)))

    def _frames(self, ctx: Context, layers: Mapping[str, Any], stepwise: bool) -> Task[Extent | None]:
        """The axis that the loop runs over: that of its input, its `axis`, or its target. None if it finds its own."""
        if ctx.sources:
            if (dim := self._source_axis(ctx)) is None:
                raise UserError(f"The input {ctx.input.data} has no time axis to run over. Read it with base: instead.")
            return ctx.input.extent(dim)
        if isinstance(self.axis, Dim) and not self.axis.dynamic:
            return Extent.of(self.axis)
        for given in layers.values():
            if (
                isinstance(given, Mapping)
                and given.get("class") == "rec_unstack"
                and isinstance(given.get("from"), str)
            ):
                unstacked: Built = yield ctx.scope.lookup(given["from"].removeprefix("base:"))
                return unstacked.value.extent(ctx.axis(unstacked.value, given.get("axis") or self.axis or "T"))
        if stepwise:
            return None
        extern_data = ctx.scope.compilation.extern_data
        bounded = "end" in layers or self.max_seq_len is not None or self.max_seq_len_via is not None
        candidates = [] if bounded and _searches_freely(ctx, layers) else ctx.targets[:1]
        if ctx.shared.size_target is not None:
            candidates = [(yield ctx.scope.data(ctx.shared.size_target)).value]
        if self.axis is not None and not candidates and not bounded:
            candidates = [
                extern_data.value(key) for key, stream in extern_data.streams.items() if self.axis in stream.data.dims
            ]
        return candidates[0].extent(ctx.axis(candidates[0], "T")) if candidates else None

    def _limit(self, ctx: Context, frames: Extent | None, has_end: bool) -> Task[Value | None]:
        """The most steps for each sequence."""
        limits = [] if frames is None else [frames.counts]
        if self.max_seq_len_via is not None:
            limits.append(self.max_seq_len_via)
        if isinstance(self.max_seq_len, int):
            limits.append(ops.constant(self.max_seq_len))
        elif self.max_seq_len is not None:
            with blame(ctx.place, option="max_seq_len"):
                if (limit := (yield _evaluate_limit(ctx, self.max_seq_len))) is None:
                    return None
            limits.append(limit)
        if not limits and not has_end:
            raise UserError('Nothing ends this loop. Give it an input, a target, max_seq_len or a layer named "end".')
        limits = [ops.cast(limit, "int32") for limit in limits] or [ops.constant(np.iinfo("int32").max)]
        return functools.reduce(ops.minimum, limits)


def _searches_freely(ctx: Context, layers: Mapping[str, Any]) -> bool:
    """As in RETURNN, a search during training has the target's length if a layer of its unit reads that target."""
    dicts = [given for given in layers.values() if isinstance(given, Mapping)]
    reads_target = any(given.get("cheating" if given.get("class") == "choice" else "target") for given in dicts)
    return ctx.mode.search and not (ctx.mode.score and ctx.targets and reads_target)


def _evaluate_limit(ctx: Context, text: str) -> Task[Value | None]:
    names = _MAX_LEN_FROM.findall(text)
    lengths = []
    for name in names:
        if (built := (yield ctx.scope.lookup(name))) is None:
            return None
        lengths.append(built.value.extent(ctx.axis(built.value, "T")).counts)
    code = _MAX_LEN_FROM.sub(lambda found: f"source({names.index(found[1])})", text)
    return config_code.evaluate(ctx, f"tf.cast({code}, tf.int32)", lengths, {}, lambda like: like.with_dtype("int32"))
