"""Dropout, and the options that shape its mask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.tensor import BATCH, Data, Dim, find_axes

if TYPE_CHECKING:
    from returnn_tf.network.context import Context


def check_rate(rate: float) -> None:
    if not 0 <= rate < 1:
        raise UserError(f"A dropout rate is at least 0 and below 1, but this one is {rate}.")


def drop(ctx: Context, x: Value, rate: float, dims: Sequence[Dim], each_step: bool) -> Value:
    check_rate(rate)
    if not rate or not x.data.is_float:
        return x
    dims = [dim for dim in x.dims if dim in dims or (dim.kind == "beam" and BATCH in dims)]
    noise = replace(
        ctx.random([x.extent(dim) for dim in dims], each_step=each_step), beam=x.beam if BATCH in dims else None
    )
    return x * ops.cast(ops.where(noise < rate, 0.0, 1 / (1 - rate)), x.dtype)


def on_input(ctx: Context, x: Value) -> Value:
    options = ctx.definition.input
    if not options.dropout or options.mask == "unity":
        return x
    active = ctx.mode.train or options.dropout_on_forward
    with blame(option="dropout"):
        if active and not x.data.is_float:
            raise UserError(f"Only floats can be dropped, but the input is {x.data}. Move dropout to the next layer.")
        if options.dropout_axis is not None and options.dropout_noise_shape is not None:
            raise UserError("Give either dropout_axis or dropout_noise_shape.")
        if options.dropout_axis is not None:
            dims = ctx.axes(x, options.dropout_axis)
            dropped = drop(ctx, x, options.dropout, dims, each_step=BATCH in dims)
        else:
            dropped = drop(ctx, x, options.dropout, *_varying(x.data, options.dropout_noise_shape or {}))
    return dropped if active else x


def _varying(data: Data, shape: Mapping[Any, int | None] | Sequence[int | None]) -> tuple[list[Dim], bool]:
    """The axes along which the mask varies, and whether it does along the steps of a loop."""
    if not isinstance(shape, Mapping):
        if len(shape) != len(data.axes):
            raise UserError(f"This needs an entry for each axis of {data}.", option="dropout_noise_shape")
        return [dim for dim, size in zip(data.axes, shape, strict=True) if _varies(dim, size)], True
    others = shape.get("*", ...)
    varies = {dim: not dim.dynamic if others is ... else others != 1 for dim in data.axes}
    each_step = others not in (..., 1)
    for description, size in shape.items():
        for part in description if isinstance(description, tuple) else [description]:
            if part in ("T", "t") and data.time is None:
                each_step = size != 1
            elif part != "*":
                varies.update({dim: _varies(dim, size) for dim in find_axes(data, part)})
    return [dim for dim in varies if varies[dim]], each_step


def _varies(dim: Dim, size: int | None) -> bool:
    if size not in (None, 1, dim.size):
        raise UserError(f"The entry for {dim} is {size}, not None, 1 or the axis' size.", option="dropout_noise_shape")
    return size != 1
