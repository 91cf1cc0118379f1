"""Cells that are no plain LSTM. They are written in ordinary ops, and the loop pass moves their input terms out."""

from __future__ import annotations

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Init, dropout
from returnn_tf.tensor import Dim

from .activations import activate
from .cells import CELLS, Cell, CellUse, State, cell, split_rows
from .operands import input_dim

CELLS.refuse(
    (
        *("blocksparselstm", "blocksparsemultiplicativemultisteplstm", "devicewrapper", "dropoutwrapper", "multirnn"),
        *("nativelstmlowmem", "residualwrapper", "rhn", "twodnativelstm", "vanillalstm"),
    )
)


def _affine(
    use: CellUse, scope: str, x: Value, h: Value, out: Dim, bias: Init, kernel_init: Init | None = None
) -> Value:
    """concat(x, h) @ kernel + bias."""
    init = use.forward_weights_init if kernel_init is None else kernel_init
    kernel = use.parameter(f"{scope}/kernel", [input_dim(x) + use.hidden, out], init)
    weights, recurrent = split_rows(kernel, input_dim(x).copy("in"), use.hidden.copy("in"))
    return ops.linear(x, weights, use.parameter(f"{scope}/bias", [out], bias)) + ops.linear(h, recurrent)


def _pieces(x: Value, each: Dim) -> list[Value]:
    return [ops.shift(x, x.feature, each, start) for start in range(0, int(x.feature), int(each))]


def _sigmoid(x: Value) -> Value:
    return ops.elementwise("sigmoid", x)


@cell("basicrnn")
class BasicRnn(Cell):
    """h = activation(concat(x, h) @ kernel + bias)."""

    activation: str | None = None
    """By default tanh."""

    state = ("h",)

    def step(self, use: CellUse, x: Value, state: State) -> tuple[Value, State]:
        terms = _affine(use, "basic_rnn_cell", x, state["h"], use.hidden, use.bias)
        h = activate(use.ctx, terms, self.activation or "tanh")
        return h, {"h": h}


@cell("gru")
class Gru(Cell):
    """The gates r and u see concat(x, h), and the candidate concat(x, r * h). h = u * h + (1 - u) * candidate."""

    activation: str | None = None
    """Of the candidate. By default tanh."""
    kernel_initializer: Init | None = None
    bias_initializer: Init | None = None

    state = ("h",)

    def step(self, use: CellUse, x: Value, state: State) -> tuple[Value, State]:
        h, hidden, bias = state["h"], use.hidden, self.bias_initializer
        gates = _affine(
            use, "gru_cell/gates", x, h, use.gates(2), 1.0 if bias is None else bias, self.kernel_initializer
        )
        reset, update = _pieces(_sigmoid(gates), hidden)
        terms = _affine(
            use, "gru_cell/candidate", x, reset * h, hidden, use.bias if bias is None else bias, self.kernel_initializer
        )
        h = update * h + (1 - update) * activate(use.ctx, terms, self.activation or "tanh")
        return h, {"h": h}


@cell("layernormvariantslstm")
class LayerNormLstm(Cell):
    """An LSTM with the gates i, j, f, o, and layer normalisation in a choice of places."""

    global_norm: bool = True
    """Normalises the input term and the recurrent term, each by itself."""
    global_norm_joined: bool = False
    """Normalises their sum."""
    per_gate_norm: bool = False
    cell_norm: bool = True
    cell_norm_in_output: bool = True
    """If off, h is made from the c before its normalisation."""
    hidden_norm: bool = False
    with_concat: bool = False
    """Stores one matrix for concat(x, h)."""
    norm_gain: float = 1.0
    """The initial scale of each normalisation."""
    norm_shift: float = 0.0
    forget_bias: float = 0.0
    """Is added to the initial bias or shift of the forget gate."""
    variance_epsilon: float = 1e-12
    activation: str = "tanh"
    dropout: float = 0.0
    """On the cell input."""
    dropout_h: float = 0.0
    """On the h of the step before."""

    unsupported = ("is_training", "dropout_seed")

    def step(self, use: CellUse, x: Value, state: State) -> tuple[Value, State]:
        if self.global_norm and (self.global_norm_joined or self.with_concat):
            raise UserError("global_norm goes with neither global_norm_joined nor with_concat.", option="unit_opts")
        terms = self._terms(use, x, self._dropped(use, state["h"], self.dropout_h, "h"))
        i, j, f, o = _pieces(terms, use.hidden)
        if self.per_gate_norm:
            i, j, o = (self._norm(use, gate, f"{name}_gate") for name, gate in zip("ijo", (i, j, o), strict=True))
            f = self._norm(use, f, "f_gate", self.forget_bias)
        written = self._dropped(use, activate(use.ctx, j, self.activation), self.dropout, "j")
        raw = _sigmoid(f) * state["c"] + _sigmoid(i) * written
        c = self._norm(use, raw, "new_c") if self.cell_norm else raw
        h = _sigmoid(o) * activate(use.ctx, c if self.cell_norm_in_output else raw, self.activation)
        h = self._norm(use, h, "new_h") if self.hidden_norm else h
        return h, {"c": c, "h": h}

    def _terms(self, use: CellUse, x: Value, h: Value) -> Value:
        inputs, hidden, gates = input_dim(x), use.hidden, use.gates(4)
        forget = np.repeat([0, 0, self.forget_bias, 0], int(hidden))
        if self.with_concat:
            weights, recurrent = split_rows(use.parameter("W_ff_re", [inputs + hidden, gates]), inputs, hidden)
        else:
            weights, recurrent = use.parameter("W_ff", [inputs, gates]), use.parameter("W_re", [hidden, gates])
        below, before = ops.linear(x, weights), ops.linear(h, recurrent)
        if self.global_norm:
            return self._norm(use, below, "input_below", forget) + self._norm(use, before, "state_below", None)
        if self.global_norm_joined:
            return self._norm(use, below + before, "lstm_in", forget)
        if self.per_gate_norm:
            return below + before
        return below + use.parameter("bias_ff_re" if self.with_concat else "bias_ff", [gates], forget) + before

    def _norm(self, use: CellUse, x: Value, name: str, shift: float | np.ndarray | None = 0.0) -> Value:
        dim = x.feature
        y = ops.standardize(x, [dim], self.variance_epsilon) * use.parameter(f"gamma_{name}", [dim], self.norm_gain)
        return y if shift is None else y + use.parameter(f"beta_{name}", [dim], self.norm_shift + shift)

    def _dropped(self, use: CellUse, x: Value, rate: float, role: str) -> Value:
        dropout.check_rate(rate)
        if not (rate and use.ctx.mode.train):
            return x
        return ops.where(use.noise(x, role) < rate, 0.0, x / (1 - rate))
