"""LSTMs over two axes."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Init, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .cells import gates_of
from .operands import input_dim


@dataclass(frozen=True, kw_only=True)
class GridLayer(Layer):
    """Each place gets h and c from the places above and to the left of it.

    The gates are x @ W_re + h_above @ Vv_re + h_left @ Vh_re + b, cut into i, f, m, o, j. With the first four
    through a sigmoid, c = f * (m * c_left + (1 - m) * c_above) + i * tanh(j), and h = o * tanh(c).
    """

    forward_weights_init: Init | None = None
    recurrent_weights_init: Init | None = None
    bias_init: Init | None = None

    recurrent = True

    def weights(self, ctx: Context, prefix: str, features: Dim) -> tuple[Value, Value, Value, Value]:
        """W_re, b, Vv_re and Vh_re."""
        hidden = ctx.out_dim()
        gates = gates_of(hidden, 5)
        forward = "glorot_uniform" if self.forward_weights_init is None else self.forward_weights_init
        recurrent = forward if self.recurrent_weights_init is None else self.recurrent_weights_init
        return (
            ctx.parameter(f"{prefix}/W_re", [features, gates], forward),
            ctx.parameter(f"{prefix}/b", [gates], 0.0 if self.bias_init is None else self.bias_init),
            ctx.parameter(f"{prefix}/Vv_re", [hidden, gates], recurrent),
            ctx.parameter(f"{prefix}/Vh_re", [hidden, gates], recurrent),
        )


@layer("twod_lstm")
class TwoDLstm(GridLayer):
    """An LSTM over a source sequence (the columns) and a target sequence (the rows), pooled over the source.

    Its sources are those two. In a loop, the second is this step's frame. [B, S, F], [B, T, G] -> [B, T, n_out].

    Example: {"words": {"class": "linear", "from": "data:labels", "n_out": 2},
              "output": {"class": "twod_lstm", "from": ["data", "words"], "n_out": 3}}
    """

    pooling: Literal["last", "max", "average", "sum", "weighted"] = "last"
    """"weighted" sums under a softmax over the source of each unit's own values."""

    inputs = "separate"
    unsupported = ("unit_opts",)

    def build(self, ctx: Context) -> Value:
        if len(ctx.sources) != 2:
            raise UserError("This layer takes two sources: the source sequence, then the target.", option="from")
        source, target = ctx.sources
        columns, rows = ctx.axis(source, "T"), target.data.time
        if rows == columns:
            columns = columns.copy("source")
            source = ops.rename(source, {rows: columns})
        w, b, above, left = self.weights(ctx, "rec-twod", input_dim(source) + input_dim(target))
        # One product over each source, not one over the whole grid of their concatenation.
        w_source = ops.shift(w, w.dims[0], input_dim(source), 0)
        w_target = ops.shift(w, w.dims[0], input_dim(target), int(input_dim(source)))
        terms = ops.linear(target, w_target, b) + ops.linear(source, w_source)
        if rows is not None:
            h = ops.grid_lstm(terms, above, left, rows, columns)
        elif ctx.step is not None:
            start = ops.fill(0, [ctx.batch, source.extent(columns), ctx.out_dim()])
            h, c = ops.grid_lstm_row(terms, above, left, ctx.state("row h", start), ctx.state("row c", start), columns)
            ctx.update("row h", h)
            ctx.update("row c", c)
        else:
            raise UserError(f"The target {target.data} has no time axis, and there is no loop around the layer.")
        return self._pooled(h, columns)

    def _pooled(self, h: Value, columns: Dim) -> Value:
        if self.pooling == "last":
            return ops.last_frame(h, columns)
        if self.pooling == "weighted":
            return ops.dot(ops.softmax(h, columns), h, [columns])
        if self.pooling == "max":
            return ops.where(h.extent(columns).counts > 0, ops.reduce(h, "max", [columns]), 0.0)
        return ops.reduce(h, "mean" if self.pooling == "average" else "sum", [columns])


@layer("mdlstm")
class MdLstm(GridLayer):
    """Four LSTMs over an image, one from each corner: [B, H, W, F] -> [B, H, W, n_out]. Height and width may vary.

    Example: {"image": {"class": "split_dims", "from": "data", "axis": "F", "dims": (3, 2)},
              "output": {"class": "mdlstm", "from": "image", "n_out": 4}}
    """

    axes: Sequence[Axis] | None = None
    """The rows and the columns. By default the input's two spatial axes."""
    combine: Literal["mean", "sum"] = "mean"
    """How the four directions become one result."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        with blame(option="axes"):
            dims = ctx.axes(x, self.axes or "spatial")
            if len(dims) != 2:
                raise UserError(f"This needs two axes, but has {list(dims)} of {x.data}.")
        results = []
        for vertical, horizontal in itertools.product(("down", "up"), ("right", "left")):
            flipped = [dim for dim, flip in zip(dims, (vertical == "up", horizontal == "left"), strict=True) if flip]
            w, b, above, left = self.weights(ctx, f"{vertical}_{horizontal}", input_dim(x))
            terms = ops.linear(functools.reduce(ops.reverse, flipped, x), w, b)
            results.append(functools.reduce(ops.reverse, flipped, ops.grid_lstm(terms, above, left, *dims)))
        total = functools.reduce(operator.add, results)
        return total / 4 if self.combine == "mean" else total
