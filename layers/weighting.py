"""Layers with one learned weight for each place along some axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops import framing
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axes, Dim

from .operands import axes_of, floats, kept_as_ones


def _weighted_axes(ctx: Context, axes: Axes, size: Sequence[int] | None) -> list[Dim]:
    x = floats(ctx.input)
    dims = sorted(axes_of(ctx, x, axes), key=x.dims.index)
    if size is not None and (len(size) != len(dims) or min(size, default=1) < 1):
        raise UserError(f"This needs a positive size for each of the axes {dims}, but is {size}.", option="size")
    return dims


def _weights(ctx: Context, dims: Sequence[Dim], init: float) -> Value:
    if any(dim.dynamic for dim in dims):
        raise UserError(f"A weight for each place needs axes of fixed size, but these are {list(dims)}.", option="axes")
    return ctx.parameter("W", dims, init)


@layer("weighted_sum")
class WeightedSum(Layer):
    """A sum over axes, with learned weights that start as those of the mean.

    Example: {"class": "weighted_sum", "from": "data", "axes": "F"}
    """

    axes: Axes
    size: Sequence[int] | None = None
    """Sums over each window of this size, rather than over the whole axes."""
    padding: Literal["same", "valid", "SAME", "VALID"] | None = None
    """How the windows meet the ends, as in `conv`."""
    keep_dims: bool | None = None
    """Keeps an axis that is summed whole, with size 1."""

    def build(self, ctx: Context) -> Value:
        y = x = ctx.input
        taps = dims = _weighted_axes(ctx, self.axes, self.size)
        if (self.size is None) != (self.padding is None):
            raise UserError("Give both size and padding, or neither.")
        if self.size is not None:
            taps = [ctx.dim(f"tap{i}", size) for i, size in enumerate(self.size)]
            for dim, tap in zip(dims, taps, strict=True):
                y, _ = framing.frames(y, dim, tap, 1, (int(tap) - 1) // 2 if self.padding in ("same", "SAME") else None)
        weights = _weights(ctx, taps, 1 / max(math.prod(tap.size or 1 for tap in taps), 1))
        y = ops.reduce(y * weights, "sum", taps)
        return kept_as_ones(ctx, y, x, dims) if self.keep_dims and self.size is None else y


@layer("elemwise_prod")
class ElemwiseProd(Layer):
    """Multiplies by learned weights that start at 1.

    Example: {"class": "elemwise_prod", "from": "data", "axes": "F"}
    """

    axes: Axes
    """The axes along which the weights vary."""
    size: Sequence[int] | None = None
    """Their sizes, as a check."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        dims = _weighted_axes(ctx, self.axes, self.size)
        if self.size is not None and list(self.size) != [dim.size for dim in dims]:
            raise UserError(f"The axes are {dims}, and do not have the sizes {self.size}.", option="size")
        return ctx.input * _weights(ctx, dims, 1.0)
