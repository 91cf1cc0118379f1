"""Layers that reduce axes."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import BATCH, Axes, Dim


@layer("reduce")
class Reduce(Layer):
    """Reduces axes. Only real frames count.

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
        x, dims = reduced_axes(ctx, self.axes, self.axis, self.enforce_batch_dim_axis)
        y = ops.reduce(x, "mean" if self.mode == "avg" else self.mode, dims)
        return _with_ones(ctx, y, x, dims) if self.keep_dims else y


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


def reduced_axes(
    ctx: Context, axes: Axes | None, axis: Axes | None, batch_at: int | None
) -> tuple[Value, tuple[Dim, ...]]:
    """The input, and the axes of it that the options `axes`, `axis` and `enforce_batch_dim_axis` name."""
    x = ctx.input
    if (axes is None) == (axis is None):
        raise UserError("Give either axes or axis.")
    if batch_at is not None:
        x = ops.transpose(x, (*x.data.own_axes[:batch_at], BATCH, *x.data.own_axes[batch_at:]))
    with blame(option="axes" if axis is None else "axis"):
        return x, ctx.axes(x, axes if axis is None else axis)


def _with_ones(ctx: Context, y: Value, x: Value, dims: tuple[Dim, ...]) -> Value:
    ones = {dim: ctx.dim(f"keep{i}", 1, "spatial" if dim.is_batch else dim.kind) for i, dim in enumerate(dims)}
    y, like = ops.broadcast(y, ones.values()), x.data.renamed(ones)
    return ops.view(y, replace(like.with_dtype(y.dtype, y.data.sparse), dims=like.axes).including(y.dims))
