"""Layers that are parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Built, Context, Init, Layer, layer, parameters, preloading, shapes
from returnn_tf.network.initializers import Initializer
from returnn_tf.tensor import Axes, Data, Dim
from returnn_tf.tensor.description import check_dtype

from .operands import axes_or_axis, with_batch_at


@layer("variable")
class Variable(Layer):
    """A parameter, named after the layer.

    Example: {"class": "variable", "shape": (6,), "init": 1.0}
    """

    shape: Sequence[int | Dim]
    dtype: str = "float32"
    add_batch_axis: bool = False
    add_time_axis: bool = False
    """Adds a spatial axis of size 1."""
    init: Init | None = None
    """By default 0."""
    init_by_layer: Value | None = None
    """A layer that gives the initial value, from constants and random layers."""
    param_name: str | None = None
    """The parameter is LAYER/param_name, rather than LAYER/LAYER."""
    saveable: bool = True
    """If off, it is in no checkpoint, and each run starts from the initial value."""
    non_critical_for_restore: bool = False
    """It starts from the initial value if the checkpoint lacks it."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        data = Data.of(shapes.dims_of(ctx, self.shape), check_dtype(self.dtype))
        if any(dim.dynamic for dim in data.dims):
            raise UserError(f"A parameter has axes of fixed size, but these are {list(data.dims)}.", option="shape")
        x = parameters.declare(
            ctx,
            self.param_name or ctx.name,
            data,
            self._initial(ctx, data),
            trainable=True,
            saved=self.saveable,
            restore="if stored" if self.non_critical_for_restore else "always",
        )
        if self.add_time_axis:
            time = ctx.dim("time", 1)
            x = ops.view(ops.broadcast(x, [time]), replace(x.data, dims=(time, *x.dims)))
        return ops.broadcast(x, [ctx.batch] * self.add_batch_axis)

    def _initial(self, ctx: Context, data: Data) -> Init | Initializer:
        if self.init_by_layer is None:
            return 0 if self.init is None else self.init
        with blame(option="init_by_layer"):
            if self.init is not None:
                raise UserError("Give either init or init_by_layer.")
            return preloading.from_value(_fitted(ctx, self.init_by_layer, data))


@layer("variable_assign")
class VariableAssign(Layer):
    """Changes a `variable` after each batch. Other layers see the old value until then. Its own result is 0.

    Example: {
        "count": {"class": "variable", "shape": (), "trainable": False},
        "one": {"class": "constant", "value": 1.0},
        "output": {"class": "variable_assign", "var": "count", "value": "one", "op": "add"},
    }
    """

    var: Built
    value: Value
    op: Literal["assign", "add", "sub"] = "assign"
    control_dependencies: Sequence[Value] | None = None
    """Assignments that come before this one."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        stored = _parameter_of(self.var)
        with blame(option="value"):
            new, old = _fitted(ctx, self.value, stored.data), parameters.latest(ctx, stored)
        parameters.store(ctx, stored, new if self.op == "assign" else old + new if self.op == "add" else old - new)
        return ops.constant(0)


@layer("variable_read")
class VariableRead(Layer):
    """The value of a `variable`: as it is stored, or after the assignments in `control_dependencies`.

    Example: {"count": {"class": "variable", "shape": ()}, "output": {"class": "variable_read", "var": "count"}}
    """

    var: Built
    control_dependencies: Sequence[Value] | None = None

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        stored = _parameter_of(self.var)
        return parameters.latest(ctx, stored) if self.control_dependencies else stored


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
        x = with_batch_at(ctx.input, self.enforce_batch_dim_axis)
        dims = axes_or_axis(ctx, x, axes, self.axis)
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


def _parameter_of(variable: Built) -> Value:
    if len(variable.parameters) != 1:
        raise UserError(
            f"This needs a variable layer, not one with {len(variable.parameters)} parameters.", option="var"
        )
    return next(iter(variable.parameters.values()))


def _fitted(ctx: Context, x: Value, data: Data) -> Value:
    """x with the axes of a variable."""
    x = ops.rename(x, ctx.matching.pairs(x.data, data))
    if x.dtype != data.dtype or not set(x.dims) <= set(data.dims):
        raise UserError(f"The variable is {data}, and cannot hold {x.data}. Cast that, or reduce its other axes.")
    return ops.transpose(ops.broadcast(x, data.dims), data.dims)
