"""Layers that are parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Init, Layer, layer, shapes
from returnn_tf.tensor import Axes, Dim
from returnn_tf.tensor.description import check_dtype

from .reductions import reduced_axes


@layer("variable")
class Variable(Layer):
    """A parameter, named after the layer.

    Example: {"class": "variable", "shape": (6,), "init": 1.0}
    """

    shape: Sequence[int | Dim]
    dtype: str = "float32"
    add_batch_axis: bool = False
    add_time_axis: bool = False
    """Adds a time axis of size 1."""
    init: Init | None = None
    """By default 0."""
    param_name: str | None = None
    """The parameter is LAYER/param_name, rather than LAYER/LAYER."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        dims = shapes.dims_of(ctx, self.shape)
        if any(dim.dynamic for dim in dims):
            raise UserError(f"A parameter has axes of fixed size, but these are {dims}.", option="shape")
        init = 0 if self.init is None else self.init
        x = ctx.parameter(self.param_name or ctx.name, dims, init, dtype=check_dtype(self.dtype))
        if self.add_time_axis:
            time = ctx.dim("time", 1)
            x = ops.view(ops.broadcast(x, [time]), replace(x.data, dims=(time, *x.dims), time=time))
        return ops.broadcast(x, [ctx.batch] * self.add_batch_axis)


@layer("accumulate_mean")
class AccumulateMean(Layer):
    """A stored mean of its input, such as a prior. Each training step moves it toward the mean of the batch.

    Example: {"class": "accumulate_mean", "from": "data", "exp_average": 0.01}
    """

    exp_average: float
    """The share of the way that a step moves it."""
    axes: Axes | None = None
    """The axes to average over. By default "bt": batch and time."""
    axis: Axes | None = None
    """Another name for `axes`."""
    initial_value: Init | None = None
    """By default 0."""
    is_prob_distribution: bool | None = None
    """Starts from the uniform distribution over the features."""
    enforce_batch_dim_axis: int | None = None
    """Where the batch axis is, for axes that are given as numbers."""
    use_time_mask: bool | None = None
    """Has no effect: padding never counts."""

    def build(self, ctx: Context) -> Value:
        axes = "bt" if self.axes is None and self.axis is None else self.axes
        x, dims = reduced_axes(ctx, axes, self.axis, self.enforce_batch_dim_axis)
        mean = ops.reduce(x, "mean", dims)
        if any(dim.dynamic for dim in mean.dims):
            raise UserError(f"The mean is stored, so its size is fixed, but it is {mean.data}.", option="axes")
        if self.is_prob_distribution and self.initial_value is not None:
            raise UserError("Give either initial_value or is_prob_distribution.")
        init = 1 / int(mean.feature) if self.is_prob_distribution else self.initial_value
        with blame(option="initial_value"):
            stored = ctx.parameter("mean_1", mean.dims, 0 if init is None else init, trainable=False, dtype=x.dtype)
        if ctx.mode.train:
            ctx.assign("mean_1", ops.where(ops.count(x, dims) > 0, stored + self.exp_average * (mean - stored), stored))
        return stored
