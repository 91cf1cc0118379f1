"""The plain LSTMs. All run on the native kernel."""

from __future__ import annotations

from typing import ClassVar

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Change
from returnn_tf.tensor import Dim

from .cells import Cell, CellUse, State, cell, split_rows
from .operands import input_dim


class PlainLstm(Cell):
    """c = sigmoid(f) * c + sigmoid(i) * tanh(j) and h = sigmoid(o) * tanh(c). Variants differ in their parameters."""

    def terms(self, use: CellUse, x: Value) -> tuple[Value, Value]:
        """What the input adds to the gates, and the recurrent weights, both in the kernel's order: j, i, f, o."""
        raise NotImplementedError

    def step(self, use: CellUse, x: Value, state: State) -> tuple[Value, State]:
        h, c = ops.lstm_step(*self.terms(use, x), state["h"], state["c"])
        return h, {"c": c, "h": h}

    def sequence(self, use: CellUse, x: Value, time: Dim, state: State, reverse: bool) -> tuple[Value, State]:
        y, c = ops.lstm(*self.terms(use, x), state["h"], state["c"], time, reverse=reverse)
        return y, {"c": c, "h": ops.last_frame(y, time, state["h"], reverse=reverse)}


@cell("nativelstm2", "nativelstm", "lstm", "lstmp", "lstmblock", "lstmblockfused")
class NativeLstm(PlainLstm):
    """The gates are x @ W + h @ W_re + b, cut into j, i, f, o.

    In `rnn_cell`, the names lstmblock and lstmblockfused mean standardlstm instead.
    """

    forget_bias: float = 0.0
    """Is added to the forget gate at every step."""
    rec_weight_dropout: float = 0.0
    """The share of W_re to drop in training, with one mask for a batch."""

    takes_gate_terms = True
    unsupported = ("rec_weight_dropout_shape",)

    def terms(self, use: CellUse, x: Value) -> tuple[Value, Value]:
        hidden, gates = use.hidden, use.gates(4)
        if use.input_projection:
            weights = use.parameter("W", [input_dim(x), gates], use.forward_weights_init)
            terms = ops.linear(x, weights, use.parameter("b", [gates], use.bias))
        elif x.feature.size == gates.size:
            terms = ops.rename(x, {x.feature: gates})
        else:
            raise UserError(
                f"The input must have 4 * n_out = {gates.size} features, but is {x.data}.", option="input_projection"
            )
        if self.forget_bias:
            terms = terms + _forget_bias(use, self.forget_bias)
        recurrent = use.parameter("W_re", [hidden, gates])
        return terms, use.ctx.dropout(recurrent, self.rec_weight_dropout, recurrent.dims, each_step=False)


@cell("standardlstm")
class StandardLstm(PlainLstm):
    """TensorFlow's LSTM: the gates are concat(x, h) @ kernel + bias, cut into i, j, f, o."""

    forget_bias: float = 1.0
    """Is added to the forget gate at every step."""
    state_is_tuple: bool = True
    """Has no effect."""

    scope: ClassVar = "lstm_cell"
    unsupported = (
        "use_peepholes",
        "cell_clip",
        "initializer",
        "num_proj",
        "proj_clip",
        "num_unit_shards",
        "num_proj_shards",
        "activation",
    )

    def terms(self, use: CellUse, x: Value) -> tuple[Value, Value]:
        hidden, inputs, gates = use.hidden, input_dim(x), use.gates(4)
        kernel = use.parameter(f"{self.scope}/kernel", [inputs + hidden, gates], use.forward_weights_init)
        bias = use.parameter(f"{self.scope}/bias", [gates], use.bias)
        i, j, f, o = np.arange(int(gates)).reshape(4, -1)
        order = ops.constant(np.concatenate([j, i, f, o]), [gates])
        weights, recurrent = split_rows(ops.gather(kernel, order, gates), inputs, hidden)
        return ops.linear(x, weights, ops.gather(bias, order, gates) + _forget_bias(use, self.forget_bias)), recurrent


@cell("basiclstm")
class BasicLstm(StandardLstm):
    """A standard LSTM, with other names for its parameters."""

    scope: ClassVar = "basic_lstm_cell"


@cell("zoneoutlstm")
class ZoneoutLstm(StandardLstm):
    """A standard LSTM. In training, each unit keeps its old state by chance. Otherwise old and new are mixed."""

    zoneout_factor_cell: float = 0.0
    zoneout_factor_output: float = 0.0
    use_zoneout_output: bool | None = None
    """Whether the output is h after the zoneout. By default it is, from behavior_version 17 on."""

    def step(self, use: CellUse, x: Value, state: State) -> tuple[Value, State]:
        h, new = super().step(use, x, state)
        for name, factor in (("c", self.zoneout_factor_cell), ("h", self.zoneout_factor_output)):
            if not 0 <= factor <= 1:
                raise UserError(f"A zoneout factor is from 0 to 1, but one is {factor}.", option="unit_opts")
            if factor and use.ctx.mode.train:
                stays = use.noise(x, name) < factor
                new[name] = ops.where(stays, state[name], new[name])
            elif factor:
                new[name] = factor * state[name] + (1 - factor) * new[name]
        after = (
            use.ctx.follows(Change.ZONEOUT_OUTPUTS_MIXED_STATE)
            if self.use_zoneout_output is None
            else self.use_zoneout_output
        )
        return new["h"] if after else h, new

    sequence = Cell.sequence


def _forget_bias(use: CellUse, amount: float) -> Value:
    return ops.constant(np.repeat([0, 0, amount, 0], int(use.hidden)), [use.gates(4)], "float32")
