"""Layers that reduce axes."""

from __future__ import annotations

from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axes

from .operands import axes_or_axis, kept_as_ones, with_batch_at


@layer("reduce")
class Reduce(Layer):
    """Reduces axes. Only real frames count. The mean, max, min and logsumexp of none are 0.

    Example: {"class": "reduce", "from": "data", "mode": "max", "axis": "T"}
    """

    mode: Literal["sum", "mean", "avg", "prod", "max", "min", "logsumexp", "any", "all", "argmax", "argmin"]
    axes: Axes | None = None
    axis: Axes | None = None
    """Another name for `axes`."""
    keep_dims: bool = False
    """Keeps each reduced axis, with size 1."""
    enforce_batch_dim_axis: int | None = None
    """Where the batch axis is, for axes that are given as numbers."""
    use_time_mask: bool | None = None
    """Has no effect: padding never counts."""

    def build(self, ctx: Context) -> Value:
        x = with_batch_at(ctx.input, self.enforce_batch_dim_axis)
        dims = axes_or_axis(ctx, x, self.axes, self.axis)
        y = ops.reduce(x, "mean" if self.mode == "avg" else self.mode, dims)
        if self.mode in ("max", "min", "logsumexp") and any(dim.dynamic for dim in dims):
            y = ops.where(ops.count(x, dims) > 0, y, 0)  # an infinity would make the whole batch's gradient NaN
        return kept_as_ones(ctx, y, x, dims) if self.keep_dims else y


@layer("reduce_out")
class ReduceOut(Layer):
    """Reduces each group of adjacent features, as in maxout: [..., F] -> [..., F / num_pieces].

    Example: {"class": "reduce_out", "from": "data", "mode": "max", "num_pieces": 2}
    """

    mode: Literal["sum", "mean", "avg", "prod", "max", "min", "logsumexp"]
    num_pieces: int

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        if self.num_pieces < 1 or int(x.feature) % self.num_pieces:
            raise UserError(
                f"The input is {x.data}, and {x.feature.size} features do not split into groups of {self.num_pieces}. "
                f"Set num_pieces to a divisor of {x.feature.size}, or change the input's n_out.",
                option="num_pieces",
            )
        out, piece = x.feature // self.num_pieces, ctx.dim("piece", self.num_pieces)
        y = ops.reduce(ops.split(x, x.feature, [out, piece]), "mean" if self.mode == "avg" else self.mode, [piece])
        return ops.view(y, y.data.with_feature(out))
