"""Layers that normalise within a sequence."""

from __future__ import annotations

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axes

from .operands import axes_of, axes_or_axis, floats, kept_as_ones


@layer("layer_norm")
class LayerNorm(Layer):
    """Gives each frame's features the mean 0 and the variance 1, then applies a learned scale and bias.

    Example: {"class": "layer_norm", "from": "data"}
    """

    epsilon: float = 1e-6
    """Is added to the variance."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dims = [x.feature]
        y = ops.standardize(floats(x), dims, self.epsilon)
        return y * ctx.parameter("scale", dims, 1.0) + ctx.parameter("bias", dims)


@layer("norm")
class Norm(Layer):
    """Like `layer_norm`, over any axes: so also instance norm and group norm.

    Example: {"class": "norm", "from": "data", "axes": "T"}
    """

    axes: Axes | None = None
    axis: Axes | None = None
    """Another name for `axes`."""
    param_shape: Axes = "F"
    """The axes of the scale and the bias."""
    scale: bool = True
    bias: bool = True
    epsilon: float = 1e-6

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        y = ops.standardize(floats(ctx.input), axes_or_axis(ctx, ctx.input, self.axes, self.axis), self.epsilon)
        if not (self.scale or self.bias):
            return y
        dims = sorted(axes_of(ctx, y, self.param_shape, "param_shape"), key=y.dims.index)
        if any(dim.dynamic for dim in dims):
            raise UserError(f"A parameter needs axes of fixed size, but these are {dims}.", option="param_shape")
        y = y * ctx.parameter("scale", dims, 1.0) if self.scale else y
        return y + ctx.parameter("bias", dims) if self.bias else y


@layer("math_norm")
class MathNorm(Layer):
    """The p-norm over axes: sum(|x| ** p) ** (1 / p).

    Example: {"class": "math_norm", "from": "data", "p": 2, "axes": "F"}
    """

    p: float
    axes: Axes | None = None
    axis: Axes | None = None
    """Another name for `axes`."""
    keep_dims: bool = False
    """Keeps each reduced axis, with size 1."""

    def build(self, ctx: Context) -> Value:
        x, dims = floats(ctx.input), axes_or_axis(ctx, ctx.input, self.axes, self.axis)
        if not 0 < self.p < float("inf"):
            raise UserError(f"This must be a positive number, but is {self.p}.", option="p")
        total = ops.reduce(abs(x) ** self.p, "sum", dims)
        # The root has no finite slope at 0, which is the norm of an empty sequence.
        y = ops.where(total > 0, ops.where(total > 0, total, 1) ** (1 / self.p), 0)
        return kept_as_ones(ctx, y, x, dims) if self.keep_dims else y
