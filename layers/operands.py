"""What layers ask of their inputs and options, and the orders of axes that they give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context
from returnn_tf.tensor import BATCH, Axes, Axis, Dim


def at_least(least: int, **options: int | None) -> None:
    for option, value in options.items():
        if value is not None and value < least:
            raise UserError(f"This must be at least {least}, but is {value}.", option=option)


def floats(x: Value) -> Value:
    if not x.data.is_float:
        hint = "Embed the labels with a linear layer first." if x.data.sparse else "Cast it to float32 first."
        raise UserError(f"This needs floats, but its input is {x.data}. {hint}")
    return x


def input_dim(x: Value) -> Dim:
    """The axis that a weight matrix's rows stand for: features, or the classes of labels."""
    dim = x.data.sparse or x.feature
    if dim.dynamic:
        raise UserError(f"The input {x.data} has no fixed number of features or classes. Give its stream a dim.")
    return dim


def axis_of(ctx: Context, x: Value, description: Axes, option: str = "axis") -> Dim:
    with blame(option=option):
        return ctx.axis(x, description)


def axes_of(ctx: Context, x: Value, description: Axes, option: str = "axes") -> tuple[Dim, ...]:
    with blame(option=option):
        return ctx.axes(x, description)


def own_axis(ctx: Context, x: Value, description: Axis, option: str = "axis") -> Dim:
    dim = axis_of(ctx, x, description, option)
    if dim.is_batch:
        raise UserError("This layer works within each sequence, so its axis cannot be the batch.", option=option)
    return dim


def axes_or_axis(ctx: Context, x: Value, axes: Axes | None, axis: Axes | None) -> tuple[Dim, ...]:
    """For layers that take either option."""
    if axis is not None and axes is None:
        return axes_of(ctx, x, axis, "axis")
    if axes is not None and axis is None:
        return axes_of(ctx, x, axes)
    raise UserError("Give either axes or axis.")


def per_axis(value: object, rank: int, option: str) -> list:
    if not isinstance(value, (list, tuple)):
        return [value] * rank
    if len(value) != rank:
        raise UserError(
            f"This needs one entry for each of the window's {rank} axes, but has {len(value)}.", option=option
        )
    return list(value)


def matched(ctx: Context, y: Value, x: Value, apart: Sequence[Dim] = ()) -> Value:
    """y, with the Dims of x on the axes that both have. Neither needs to have all those of the other."""
    for dim, other in ctx.matching.pairs(y.data, x.data, apart).items():
        y = ops.match_dim(y, dim, x.extent(other), f"The inputs of {ctx.path!r}")
    return y


def in_place(y: Value, x: Value, dim: Dim) -> Dim:
    """The axis of y that stands where x has `dim`."""
    return y.data.own_axes[x.data.own_axes.index(dim)]


def batch_major(x: Value) -> Value:
    return ops.transpose(x, sorted(x.dims, key=lambda dim: not dim.is_batch))


def with_batch_at(x: Value, position: int | None) -> Value:
    """For the option `enforce_batch_dim_axis`."""
    if position is None or BATCH not in x.dims:
        return x
    return ops.transpose(x, (*x.data.own_axes[:position], BATCH, *x.data.own_axes[position:]))


def kept_as_ones(ctx: Context, y: Value, x: Value, dims: Sequence[Dim]) -> Value:
    """y, with an axis of size 1 where x has each of `dims`."""
    ones = {dim: ctx.dim(f"keep{i}", 1, "spatial" if dim.is_batch else dim.kind) for i, dim in enumerate(dims)}
    y, like = ops.broadcast(y, ones.values()), x.data.renamed(ones)
    return ops.view(y, replace(like.with_dtype(y.dtype, y.data.sparse), dims=like.axes).including(y.dims))
