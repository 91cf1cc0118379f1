"""Layers that take gradients, or change them."""

from __future__ import annotations

from collections.abc import Sequence

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.gradients import change_gradient, gradient
from returnn_tf.graph.primitives.backward import ScaleGradient
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .operands import axis_of


@layer("scaled_grad")
class ScaledGradient(Layer):
    """Its input, whose gradient g becomes scale * g + shift. The scale -1 reverses it, for adversarial training.

    Example: {"class": "scaled_grad", "from": "data", "scale": -1.0}
    """

    scale: float
    shift: float | None = None
    scale_shift_by_sum_over_axis: Axis | None = None
    """Multiplies the shift by the sum of |g| over this axis."""
    clip_max_axis: Axis | None = None
    """Keeps the new gradient within the largest |g| along this axis."""
    extra_deps: Sequence[Value] = ()
    """Layers that are built too. They change no value."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        if self.scale_shift_by_sum_over_axis is not None and self.shift is None:
            raise UserError("There is no shift to scale. Give one.", option="scale_shift_by_sum_over_axis")
        summed, limited = self._axis(ctx, "scale_shift_by_sum_over_axis"), self._axis(ctx, "clip_max_axis")
        return change_gradient(ctx.input, ScaleGradient(self.scale, self.shift or 0, summed, limited))

    def _axis(self, ctx: Context, option: str) -> Dim | None:
        return None if getattr(self, option) is None else axis_of(ctx, ctx.input, getattr(self, option), option)


@layer("gradient")
class Gradient(Layer):
    """The gradient of `y` with respect to `x`, in the shape of `x`. If `y` is no scalar, its sum counts.

    Example: {
        "y": {"class": "activation", "from": "data", "activation": "tanh"},
        "output": {"class": "gradient", "y": "y", "x": "data"},
    }
    """

    y: Value
    x: Value

    inputs = "none"
    unsupported = ("dropout", "dropout_axis", "dropout_noise_shape", "dropout_on_forward", "mask")

    def build(self, ctx: Context) -> Value:
        return gradient(self.y, self.x)

    def guess(self, ctx: Context) -> Value | None:
        return self.x if isinstance(self.x, Value) else None
