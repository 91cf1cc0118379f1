"""The plain LSTMs. All run on the native kernel."""

from __future__ import annotations

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.tensor import Dim

from .cells import Cell, CellUse, State, cell
from .linear import input_dim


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


@cell("nativelstm2", "nativelstm", "lstm", "lstmp")
class NativeLstm(PlainLstm):
    """The gates are x @ W + h @ W_re + b, cut into j, i, f, o."""

    forget_bias: float = 0.0
    """Is added to the forget gate at every step."""
    rec_weight_dropout: float = 0.0
    """The share of W_re to drop in training, with one mask for a batch."""

    unsupported = ("rec_weight_dropout_shape",)

    def terms(self, use: CellUse, x: Value) -> tuple[Value, Value]:
        hidden, gates = use.hidden, use.ctx.dim("gates", 4 * int(use.hidden), "feature")
        if use.input_projection:
            weights = use.parameter("W", [input_dim(x), gates], use.forward_weights_init)
            terms = ops.linear(x, weights, use.parameter("b", [gates], 0.0 if use.bias_init is None else use.bias_init))
        elif x.feature.size == gates.size:
            terms = ops.rename(x, {x.feature: gates})
        else:
            raise UserError(
                f"The input must have 4 * n_out = {gates.size} features, but is {x.data}.", option="input_projection"
            )
        if self.forget_bias:
            terms = terms + ops.constant(np.repeat([0, 0, self.forget_bias, 0], int(hidden)), [gates], "float32")
        recurrent = use.parameter("W_re", [hidden, gates])
        return terms, use.ctx.dropout(recurrent, self.rec_weight_dropout, recurrent.dims, each_step=False)
