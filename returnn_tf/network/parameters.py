"""A layer's parameters, and the shared options that concern them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.node import apply
from returnn_tf.graph.primitives.sources import Parameter
from returnn_tf.graph.value import Value
from returnn_tf.network import config_code
from returnn_tf.network.initializers import Init, initializer
from returnn_tf.network.record import ParameterInfo
from returnn_tf.options import from_options
from returnn_tf.tensor import Data

if TYPE_CHECKING:
    from returnn_tf.network.context import Context


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """The option `reuse_params`, or one entry of its map."""

    reuse_layer: str | None = None
    map: Mapping[str, str | Mapping[str, Any] | None] | None = None
    custom: Callable[..., Any] | None = None
    auto_create_missing: bool = False

    unsupported = ("layer_output", "shape")

    @staticmethod
    def of(given: str | Mapping[str, Any] | None) -> Reuse:
        with blame(option="reuse_params"):
            return Reuse(reuse_layer=given) if isinstance(given, str) else from_options(Reuse, given or {})

    def entry(self, name: str) -> Reuse:
        if self.map is None:
            return self
        return Reuse.of(self.map.get(name, self.map.get(name.rpartition("/")[2])))


def lenders_to_build(ctx: Context) -> Iterator[str]:
    """Sharing by name needs no other layer. A `custom` function needs the parameters themselves."""
    reuse = Reuse.of(ctx.shared.reuse_params)
    entries = [reuse, *map(reuse.entry, reuse.map or ())]
    return (entry.reuse_layer for entry in entries if entry.custom and entry.reuse_layer)


def declare(ctx: Context, name: str, data: Data, init: Init, trainable: bool) -> Value:
    reuse = Reuse.of(ctx.shared.reuse_params).entry(name)
    if reuse.custom is not None:
        with blame(option="reuse_params"):
            value = config_code.custom_parameter(
                ctx, reuse.custom, ctx.lenders.get(reuse.reuse_layer or ""), name, data
            )
    else:
        full_name, borrowed = _stored_name(ctx, name)
        value = Value(apply(Parameter(data, full_name)))
        owners = list(_owners(ctx))
        info = ParameterInfo(
            full_name,
            value,
            initializer(init, config_code.layer_view(ctx, out=data)),
            trainable and data.is_float and all(owner.shared.trainable for owner in owners),
            ctx.place,
            borrowed,
            l2=sum(owner.shared.L2 or 0 for owner in owners) if trainable else 0,
            updater_opts=next((owner.shared.updater_opts for owner in owners if owner.shared.updater_opts), {}),
        )
        ctx.scope.record.declare(info)
    ctx.parameters[name] = value
    return _disturbed(ctx, value) if trainable and ctx.mode.train else value


def assign(ctx: Context, name: str, value: Value) -> None:
    if value.wire.node.loops:
        raise UserError(
            "This layer updates a stored value, which it cannot do in a loop's step. Move it out of the unit."
        )
    stored = ctx.parameters[name]
    value = ops.transpose(ops.broadcast(value, stored.dims), stored.dims)
    ctx.scope.record.assignments[_stored_name(ctx, name)[0]] = ops.elementwise("stop_gradient", value)


def _owners(ctx: Context | None) -> Iterator[Context]:
    """The layer, and those around it."""
    while ctx is not None:
        yield ctx
        ctx = ctx.scope.owner


def _stored_name(ctx: Context, name: str) -> tuple[str, bool]:
    """The name in the checkpoint, and whether it is that of another layer's parameter."""
    full_name = ctx.parameter_prefix + name
    for owner in _owners(ctx):
        within = full_name.removeprefix(owner.parameter_prefix)
        if (lender_name := Reuse.of(owner.shared.reuse_params).entry(within).reuse_layer) is not None:
            with blame(owner.place, option="reuse_params"):
                return owner.scope.parameter_prefix_of(lender_name) + within, True
    return full_name, False


def _disturbed(ctx: Context, value: Value) -> Value:
    shared, config = ctx.shared, ctx.config
    deviation = shared.param_variational_noise
    if deviation is None:
        deviation = config.get("param_variational_noise", float)
    if deviation:
        value = value + deviation * ctx.random(value.dims, "normal", each_step=False)
    rate = config.get("param_dropout", float) if shared.param_dropout is None else shared.param_dropout
    least_rank = shared.param_dropout_min_ndim or config.get("param_dropout_min_ndim", int, 2)
    return ctx.dropout(value, rate, value.dims, each_step=False) if rate and len(value.dims) >= least_rank else value
