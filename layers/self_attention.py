"""Self-attention and positions. Each layer works on a whole sequence, or step by step in a loop."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops.joint_softmax import joint_softmax
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Init, Layer, layer
from returnn_tf.tensor import SINGLE_STEP, Axis, Data, Dim

from .attention_memory import KEYS, VALUES, Memory
from .operands import at_least, input_dim


def time_or_step(ctx: Context, x: Value, axis: Axis | None = None) -> Dim | None:
    """The axis that a layer works along. None stands for the steps of the loop around it."""
    if ctx.step is not None and (axis == SINGLE_STEP or (axis is None and x.data.time is None)):
        return None
    with blame(option=None if axis is None else "axis"):
        return ctx.axis(x, "T" if axis is None else axis)


def _key_axis(ctx: Context, time: Dim | None) -> Dim:
    """The same for all layers, so that they fit together."""
    if time is not None:
        return time.copy("keys")
    assert ctx.step is not None
    return Dim.keyed((ctx.step.shape.steps, "past"), "past")


def _sinusoids(position: Value, dim: Dim) -> Value:
    """All sines, then all cosines, then a zero if the size is odd."""
    half = int(dim) // 2
    rates = np.exp(-np.arange(half) * math.log(10_000) / max(half - 1, 1))
    angles = ops.cast(position, "float32") * ops.constant([*rates, *rates, *[0] * (int(dim) % 2)], [dim], "float32")
    is_cosine = ops.constant([half <= i < 2 * half for i in range(int(dim))], [dim], "bool")
    return ops.where(is_cosine, ops.elementwise("cos", angles), ops.elementwise("sin", angles))


@layer("self_attention")
class SelfAttention(Layer):
    """Multi-head self-attention, with no output projection: [B, T, F] -> [B, T, n_out].

    The columns of its one matrix, QKV, are grouped by head, and each head's by query, key and value.

    Example: {"class": "self_attention", "from": "data", "num_heads": 2, "total_key_dim": 8, "n_out": 4}
    """

    num_heads: int
    total_key_dim: int
    attention_left_only: bool = False
    """A frame sees itself and those before it. A loop needs this."""
    attention_dropout: float = 0.0
    key_shift: Value | None = None
    """A `relative_positional_encoding`, which is added to the keys of every head."""
    forward_weights_init: Init = "glorot_uniform"
    initial_state: Literal["zeros", 0, "keep_over_epoch", "keep_over_epoch_no_init"] | None = None
    """With "keep_over_epoch", each row of a batch also sees the frames of that row in the batches before."""
    restrict_state_to_last_seq: bool = False
    """It sees those of the last batch only."""
    state_var_lengths: Any = None
    """In a [graph for RASR](rasr.md): a placeholder [B] for the kept state's lengths, or a function giving one."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        time = time_or_step(ctx, ctx.input)
        query, key, value = self._project(ctx)
        past, among = _key_axis(ctx, time), None
        if (memory := self._memory(ctx)) is not None:
            memory.write(KEYS, key, time)
            memory.write(VALUES, value, time)
        if time is not None:
            key, value = (ops.rename(x, {time: past}) for x in (key, value))
            if self.attention_left_only:
                among = ops.positions(key.extent(past)) <= ops.positions(query.extent(time))
        elif self.attention_left_only:
            key, value = ctx.history("keys", key, past, key.feature), ctx.history("values", value, past, value.feature)
            among = None if ctx.scope.gate is None else ctx.history("done", ctx.scope.gate, past)
        else:
            raise UserError("A step cannot see the steps after it. Set attention_left_only.")
        energy = ops.dot(query, key, [query.feature])
        if self.key_shift is not None:
            with blame(option="key_shift"):
                energy = energy + ops.dot(
                    query, ops.rename(self.key_shift, {self.key_shift.feature: query.feature}), [query.feature]
                )
        if memory is None:
            context = self._weighted_sum(ctx, ops.softmax(energy, past, among=among), value, past)
        else:
            old_key, old_value = memory.read(KEYS, key.feature), memory.read(VALUES, value.feature)
            old = ops.dot(query, old_key, [query.feature]), memory.frames, memory.real(old_key, self.state_var_lengths)
            weights, old_weights = joint_softmax([(energy, past, among), old])
            context = self._weighted_sum(ctx, weights, value, past)
            context = context + self._weighted_sum(ctx, old_weights, old_value, memory.frames)
        merged = ops.merge(context, [ctx.dim("heads", self.num_heads), value.feature], ctx.out_dim())
        return ops.transpose(
            ops.view(merged, merged.data.with_feature(ctx.out_dim())),
            merged.data.with_feature(ctx.out_dim()).batch_major,
        )

    def _weighted_sum(self, ctx: Context, weights: Value, value: Value, dim: Dim) -> Value:
        return ops.dot(ctx.dropout(weights, self.attention_dropout, weights.dims), value, [dim])

    def _memory(self, ctx: Context) -> Memory | None:
        if not str(self.initial_state).startswith("keep_over_epoch") or ctx.mode.stepwise is not None:
            return None
        if self.key_shift is not None or ctx.scope.gate is not None:
            raise UserError("Kept state goes neither with key_shift nor with a mask.", option="initial_state")
        return Memory(ctx, ctx.dim("heads", self.num_heads), grows=not self.restrict_state_to_last_seq)

    def _project(self, ctx: Context) -> tuple[Value, Value, Value]:
        x, out, count = ctx.input, ctx.out_dim(), self.num_heads
        at_least(1, num_heads=count, total_key_dim=self.total_key_dim)
        if self.total_key_dim % count or int(out) % count:
            message = (
                f"total_key_dim ({self.total_key_dim}) and n_out ({out.size}) do not both split into {count} heads."
            )
            raise UserError(message, option="num_heads")
        key, value = (
            ctx.dim("key", self.total_key_dim // count, "feature"),
            ctx.dim("value", int(out) // count, "feature"),
        )
        heads, each = ctx.dim("heads", count), key + key + value
        qkv = ctx.parameter("QKV", [input_dim(x), heads * each], self.forward_weights_init)
        joined = ops.split(ops.linear(x, qkv), heads * each, [heads, each])
        query = ops.shift(joined, each, key, 0) * int(key) ** -0.5
        return query, ops.shift(joined, each, key, int(key)), ops.shift(joined, each, value, 2 * int(key))


@layer("positional_encoding")
class PositionalEncoding(Layer):
    """Sines, then cosines, of each frame's or step's position, with wavelengths from 2 pi to 10,000 times that.

    Example: {"class": "positional_encoding", "from": "data", "add_to_input": True}
    """

    add_to_input: bool = False
    axis: Axis | None = None
    constant: int = -1
    """If not negative, the position of every frame."""
    offset: Value | None = None
    """A layer that is added to the positions."""

    recurrent = True
    follows_sources = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        time = time_or_step(ctx, x, self.axis)
        position = ctx.position if time is None else ops.positions(x.extent(time))
        if self.constant >= 0:
            position = ops.constant(self.constant)
        if self.offset is not None:
            position = ops.cast(position, self.offset.dtype) + self.offset
        if self.add_to_input:
            return x + _sinusoids(position, x.feature)
        dim = ctx.out_dim(x.data.feature)
        encoding = ops.broadcast(_sinusoids(position, dim), [ctx.batch, *([x.extent(time)] if time else [])])
        return ops.transpose(encoding, encoding.data.batch_major)


@layer("relative_positional_encoding")
class RelativePositionalEncoding(Layer):
    """A vector for each distance from a query to a key, for the `key_shift` of `self_attention`: [T, T, n_out].

    Example: {"shift": {"class": "relative_positional_encoding", "from": "data", "n_out": 4},
              "output": {"class": "self_attention", "from": "data", "num_heads": 2, "total_key_dim": 8, "n_out": 4,
                         "key_shift": "shift"}}
    """

    clipping: int = 16
    """Greater distances share the outermost rows."""
    fixed: bool = False
    """The table is sinusoids, and no parameter."""
    forward_weights_init: Init = "glorot_uniform"
    query_spatial_dim: Axis | None = None
    key_value_spatial_dim: Dim | None = None
    """The axis of the keys. By default, the one that `self_attention` uses."""
    query_offset: Value | int = 0

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, rows, dim = ctx.input, ctx.dim("distances", 2 * self.clipping + 1), ctx.out_dim()
        time = time_or_step(ctx, x, self.query_spatial_dim)
        past = self.key_value_spatial_dim or _key_axis(ctx, time)
        if time is None:
            query = ctx.position
            key = (
                ctx.history("positions", query, past)
                if ctx.scope.gate is not None
                else ops.positions(Extent(past, query + 1, query + 1))
            )
        else:
            query = ops.positions(x.extent(time))
            key = ops.positions(x.extent(past)) if past in x.dims else ops.rename(query, {time: past})
        distance = ops.minimum(ops.maximum(key - (query + self.query_offset), -self.clipping), self.clipping)
        table = (
            _sinusoids(ops.positions(rows), dim)
            if self.fixed
            else ctx.parameter("encoding_matrix", [rows, dim], self.forward_weights_init)
        )
        shifts = ops.gather(table, distance + self.clipping, rows)
        order = [*(d for d in shifts.dims if d not in (past, dim)), past, dim]
        return ops.view(shifts, Data.of(order))


@layer("cum_concat")
class CumConcat(Layer):
    """The input of all steps so far, along a new axis: [B, F] -> [B, past, F].

    Example: {"class": "rec", "from": "data", "unit": {
                 "so_far": {"class": "cum_concat", "from": "data:source", "out_spatial_dim": SpatialDim("past")},
                 "output": {"class": "reduce", "from": "so_far", "mode": "mean", "axis": "T"}}}
    """

    out_spatial_dim: Dim
    axis: Axis | None = None
    """Outside a loop: the axis whose frames are the steps."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, past = ctx.input, self.out_spatial_dim
        time = None if ctx.step is not None and self.axis is None else time_or_step(ctx, x, self.axis)
        if time is not None:
            steps = x.extent(time)
            return ops.broadcast(ops.rename(x, {time: Extent(past, steps.size, steps.positions + 1)}), [steps])
        if ctx.scope.gate is not None:
            raise UserError("This layer cannot run under a mask. self_attention can.")
        return ctx.history("history", x, past)
