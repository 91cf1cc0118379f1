"""Layers that run one cell, or reach into and out of a recurrence."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any, Literal

from returnn_tf.errors import UserError, blame, suggest
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Built, Context, Init, Layer, layer
from returnn_tf.network.context import required
from returnn_tf.tensor import Axis

from .cells import CellUse, InitialState, make_cell, run_cell


@layer("rnn_cell")
class RnnCell(Layer):
    """One step of a cell, in a loop: [B, F] -> [B, n_out]. Given a time axis, it runs over that.

    Example: {"class": "rec", "from": "data", "unit": {
                 "output": {"class": "rnn_cell", "unit": "LSTMBlock", "from": "data:source", "n_out": 3}}}
    """

    unit: str
    unit_opts: Mapping[str, Any] | None = None
    initial_state: InitialState = None
    """As in `rec`."""
    weights_init: Init = "xavier"

    recurrent = True

    def build(self, ctx: Context) -> Value:
        cell = make_cell("standardlstm" if self.unit.lower().startswith("lstmblock") else self.unit, self.unit_opts)
        return run_cell(cell, CellUse(ctx, ctx.out_dim(), self.weights_init), self.initial_state, ctx.input.data.time)


@layer("get_last_hidden_state")
class LastHiddenState(Layer):
    """The state of cells after each sequence's last frame, or in a loop after this step: [B, F].

    Example: {"lstm": {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 3},
              "output": {"class": "get_last_hidden_state", "from": "lstm", "key": "h"}}
    """

    key: str | int | None = "*"
    """"c", "h", or "*" for all parts, concatenated in that order."""
    combine: Literal["concat", "add"] = "concat"
    """How the states of several sources become one."""

    inputs = "separate"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        states = list(map(self._state, ctx.source_names, required(ctx.source_layers)))
        return _joined(states) if self.combine == "concat" else functools.reduce(operator.add, ctx.align(states))

    def _state(self, name: str, source: Built) -> Value:
        parts = source.last_state
        if not parts:
            raise UserError(f"The layer {name!r} has no state. Name a rec or rnn_cell layer.", option="from")
        if self.key in ("*", None):
            return _joined([read() for read in parts.values()])
        key = dict(enumerate(parts)).get(self.key, "") if isinstance(self.key, int) else str(self.key)
        if key not in parts:
            raise UserError(f"The state of {name!r} has no part {self.key!r}. {suggest(self.key, parts)}", option="key")
        return parts[key]()


def _joined(values: list[Value]) -> Value:
    return values[0] if len(values) == 1 else ops.concat([(x, x.feature) for x in values])


@layer("rec_last_output")
class RecLastOutput(Layer):
    """A layer of a loop, at each sequence's own last step. That layer needs `need_last`, unless it is "output".

    Example: {"loop": {"class": "rec", "from": "data", "unit": {
                  "output": {"class": "combine", "kind": "add", "from": ["data:source", "prev:output"]}}},
              "output": {"class": "rec_last_output", "rec_layer": "loop", "sub_layer_name": "output"}}
    """

    rec_layer: Built
    sub_layer_name: str

    inputs = "none"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        if self.sub_layer_name not in self.rec_layer.last_state:
            message = f"The loop keeps no last value of {self.sub_layer_name!r}. Set need_last on that layer."
            raise UserError(message, option="sub_layer_name")
        return self.rec_layer.last_state[self.sub_layer_name]()


@layer("get_rec_accumulated")
class RecAccumulated(Layer):
    """A layer of a loop, stacked over the steps. It is the same as reading "LOOP/LAYER".

    Example: {"loop": {"class": "rec", "from": "data", "unit": {"output": {"class": "copy", "from": "data:source"}}},
              "output": {"class": "get_rec_accumulated", "from": "loop", "sub_layer": "output"}}
    """

    sub_layer: str

    inputs = "separate"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        parts = ctx.source_layers[0].parts if len(ctx.source_layers) == 1 else {}
        if self.sub_layer not in parts:
            raise UserError(
                f"The source has no layer {self.sub_layer!r}. {suggest(self.sub_layer, parts)}", option="sub_layer"
            )
        return parts[self.sub_layer]().value


@layer("rec_unstack")
class RecUnstack(Layer):
    """In a loop: this step's frame of a sequence from outside. A loop without an input runs over that sequence.

    Example: {"class": "rec", "from": [], "unit": {"output": {"class": "rec_unstack", "from": "base:data"}}}
    """

    axis: Axis | None = None
    declare_rec_time: bool = False
    """Has no effect: the lengths are checked either way."""

    inputs = "separate"
    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        if ctx.step is None or ctx.step.varies(x):
            raise UserError("This layer belongs in the unit of a rec layer, and reads a sequence with base:.")
        with blame(option="axis"):
            return ctx.step.frame(x, ctx.axis(x, "T" if self.axis is None else self.axis), repr(ctx.source_names[0]))
