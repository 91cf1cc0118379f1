"""A layer's parameters, and the shared options that concern them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.node import apply
from returnn_tf.graph.primitives.sources import Parameter
from returnn_tf.graph.value import Value
from returnn_tf.network import config_code, preloading, reuse
from returnn_tf.network.enclosing import layers_around, records_around
from returnn_tf.network.initializers import Init, Initializer, initializer
from returnn_tf.network.record import ParameterInfo
from returnn_tf.tensor import Data

if TYPE_CHECKING:
    from returnn_tf.network.context import Context


def declare(
    ctx: Context,
    name: str,
    data: Data,
    init: Init | Initializer,
    trainable: bool,
    *,
    saved: bool = True,
    restore: Literal["always", "if stored", "never"] = "always",
) -> Value:
    value = reuse.computed_parameter(ctx, name, data)
    if value is None:
        full_name, borrowed = reuse.stored_name(ctx, name)
        value = Value(apply(Parameter(data, full_name)))
        owners = [owner.shared for owner in layers_around(ctx)]
        first = init if callable(init) else initializer(init, config_code.layer_view(ctx, out=data))
        loaded = None if borrowed else preloading.from_checkpoint(ctx, full_name)
        info = ParameterInfo(
            full_name,
            value,
            loaded or first,
            trainable and data.is_float and all(owner.trainable for owner in owners),
            ctx.place,
            borrowed,
            l2=sum(owner.L2 or 0 for owner in owners) if trainable and data.is_float else 0,
            updater_opts=next((owner.updater_opts for owner in owners if owner.updater_opts), {}),
            saved=saved,
            restore="never" if loaded or not saved else restore,
        )
        ctx.scope.record.declare(info)
    ctx.parameters[name] = value
    return _disturbed(ctx, value) if trainable and data.is_float and ctx.mode.train else value


def assign(ctx: Context, name: str, value: Value) -> None:
    store(ctx, ctx.parameters[name], value)


def store(ctx: Context, parameter: Value, value: Value) -> None:
    """Gives the parameter a new value, after this batch."""
    if value.wire.node.loops:
        raise UserError(
            "This layer updates a stored value, which it cannot do in a loop's step. Move it out of the unit."
        )
    value = ops.transpose(ops.broadcast(value, parameter.dims), parameter.dims)
    ctx.scope.record.assignments[_name_of(parameter)] = ops.stop_gradient(value)


def latest(ctx: Context, parameter: Value) -> Value:
    """What the parameter holds after this batch, as far as the layers that are built by now tell."""
    name = _name_of(parameter)
    return next((record.assignments[name] for record in records_around(ctx) if name in record.assignments), parameter)


def _name_of(parameter: Value) -> str:
    op = parameter.wire.node.op
    if not isinstance(op, Parameter):
        raise UserError("A parameter that reuse_params computes is not stored, so it cannot be updated.")
    return op.name


def _disturbed(ctx: Context, value: Value) -> Value:
    def option(name: str, kind: type) -> float:
        own = getattr(ctx.shared, name)
        return ctx.config.get(name, kind, 0) if own is None else own

    if deviation := option("param_variational_noise", float):
        value = value + deviation * ops.cast(ctx.random(value.dims, "normal", each_step=False), value.dtype)
    rate = option("param_dropout", float)
    if not rate or len(value.dims) < option("param_dropout_min_ndim", int):
        return value
    with blame(option="param_dropout"):
        return ctx.dropout(value, rate, value.dims, each_step=False)
