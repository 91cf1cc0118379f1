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
    """Reduces axes. Only real frames count."""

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
        x = ctx.input
        if (self.axes is None) == (self.axis is None):
            raise UserError("Give either axes or axis.")
        if (at := self.enforce_batch_dim_axis) is not None:
            x = ops.transpose(x, (*x.data.own_axes[:at], BATCH, *x.data.own_axes[at:]))
        with blame(option="axes" if self.axis is None else "axis"):
            dims = ctx.axes(x, self.axes if self.axis is None else self.axis)
        y = ops.reduce(x, "mean" if self.mode == "avg" else self.mode, dims)
        return _with_ones(ctx, y, x, dims) if self.keep_dims else y


def _with_ones(ctx: Context, y: Value, x: Value, dims: tuple[Dim, ...]) -> Value:
    ones = {dim: ctx.dim(f"keep{i}", 1, "spatial" if dim.is_batch else dim.kind) for i, dim in enumerate(dims)}
    y, like = ops.broadcast(y, ones.values()), x.data.renamed(ones)
    return ops.view(y, replace(like.with_dtype(y.dtype, y.data.sparse), dims=like.axes).including(y.dims))
