"""Building one layer: its dependencies first, then its own `build`, then the shared options around that."""

from __future__ import annotations

import functools
from collections.abc import Collection, Generator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.node import OwnedBy
from returnn_tf.graph.primitives.sources import Parameter
from returnn_tf.graph.value import Value, constant
from returnn_tf.network import config_code, references, reuse
from returnn_tf.network.behavior import Change
from returnn_tf.network.context import Context
from returnn_tf.network.definition import define
from returnn_tf.network.layer import Built, Layer, Origin
from returnn_tf.network.loss import LossUse
from returnn_tf.network.record import Traced
from returnn_tf.network.tasks import Task, finished


def build_layer(ctx: Context) -> Task[Built | None]:
    definition, trace = ctx.definition, ctx.scope.trace
    with blame(ctx.place), OwnedBy(ctx.path):
        unread = definition.layer.unread(ctx)
        found, complete = yield _read_dependencies(ctx, unread)
        layer = references.resolved(definition.layer, found, unread)
        value: Value | None = None
        if complete:
            try:
                value = yield _apply(ctx, layer)
            except UserError as error:
                ctx.scope.postpone(error, ctx.place)
        if value is None:
            return None if trace is None else trace.stand_in(ctx, layer, _initial_option(ctx, found))

        for dim in value.extents.keys() - {dim for built in found.values() for dim in built.value.dims}:
            ctx.scope.compilation.makers.setdefault(dim, ctx.path)
        ctx.scope.record.looks_across_time |= layer.recurrent
        if definition.loss is not None and not (ctx.shared.loss_only_on_non_search and ctx.mode.search):
            ctx.scope.agenda.append(functools.partial(_attach_loss, ctx, value))
        initial = _initial_option(ctx, found)
        first = ctx.initial if initial is None else functools.partial(_initial_output, ctx, layer, value, initial)
        reads = tuple(dict.fromkeys(ctx.origins + [origin for built in found.values() for origin in built.origins]))
        stored = tuple(op.name for x in ctx.parameters.values() if isinstance(op := x.wire.node.op, Parameter))
        loop = trace.path if trace else None
        ctx.scope.record.traced[ctx.path] = Traced(definition.class_name, value, reads, loop, stored, ctx.place)
        target = next(iter(ctx.target_names), None)
        return Built(value, ctx.parts, ctx.parameters, ctx.last_state, target, first, (Origin(ctx.path),))


def target_of(ctx: Context, name: str, *, whole: bool) -> Task[Built | None]:
    """A target's stream or layer. In a loop, a stream is this step's frame unless it is wanted `whole`."""
    if name.startswith("layer:"):
        return ctx.scope.lookup(name.removeprefix("layer:"))
    scope = ctx.scope
    while whole and scope.trace is not None and scope.parent is not None:
        scope = scope.parent
    return scope.data(name) if whole else scope.lookup(f"data:{name}")


def _read_dependencies(ctx: Context, unread: Collection[str]) -> Task[tuple[dict[str, Built], bool]]:
    """Fills in the context. Returns the layers that have a type by their names, and whether all have one."""
    sources = () if "from" in unread or ctx.definition.layer.inputs == "none" else ctx.source_names
    if sources and ctx.definition.sources is None:
        ctx.refuse_since(Change.FROM_IS_REQUIRED, 'a layer needs "from". It used to mean "data".')
    lenders = list(reuse.lenders_to_build(ctx))
    wanted = [("from", name) for name in sources] + [("reuse_params", name) for name in lenders]
    wanted += references.names_in(ctx.definition.layer, unread) + references.names_in(ctx.shared)
    found: dict[str, Built | None] = {}
    for option, name in wanted:
        with blame(ctx.place, option=option):
            found[name] = yield ctx.scope.lookup(name)
    targets: list[Built | None] = []
    for name in ctx.target_names:
        with blame(ctx.place, option="target"):
            targets.append((yield target_of(ctx, name, whole=True)))
    known = {name: built for name, built in found.items() if built is not None}
    ctx.source_layers = [known[name] for name in sources if name in known]
    ctx.lenders = {name: known[name] for name in lenders if name in known}
    ctx.targets = [target.value for target in targets if target is not None]
    return known, len(known) == len(found) and len(ctx.targets) == len(targets)


def _apply(ctx: Context, layer: Layer) -> Task[Value | None]:
    value: Value | None = yield _as_task(layer.build(ctx))
    if value is None:
        return None
    value = _as_declared(ctx, value)
    if ctx.shared.size_target is not None and value.data.time is not None:
        with blame(option="size_target"):
            like: Built | None = yield target_of(ctx, ctx.shared.size_target, whole=True)
            if like is not None and like.value.data.time not in (None, *value.dims):
                time = like.value.extent(ctx.axis(like.value, "T"))
                value = ops.match_dim(value, value.data.time, time, f"The layer {ctx.path!r} and its size_target")
    if ctx.shared.batch_norm is not False:
        options = ctx.shared.batch_norm if isinstance(ctx.shared.batch_norm, Mapping) else {}
        with blame(option="batch_norm"):
            ctx.input = value
            value = yield _as_task(define({"class": "batch_norm", **options}).layer.build(ctx))
    if value is not None and ctx.shared.control_dependencies_on_output is not None:
        with blame(option="control_dependencies_on_output"):
            value = config_code.after_checks(ctx, ctx.shared.control_dependencies_on_output, value)
    return value


def _as_task(result: Any) -> Task[Any]:
    return result if isinstance(result, Generator) else finished(result)


def _as_declared(ctx: Context, value: Value) -> Value:
    """Checks the result against n_out, out_dim and out_shape, and gives it their Dims."""
    shared, data = ctx.shared, value.data
    found, wanted = data.classes_or_feature, ctx.declared_dim
    option = next((name for name in ("out_dim", "n_out", "out_type") if getattr(shared, name) is not None), None)
    if option and wanted and found and wanted not in data.dims and not callable(shared.out_type):
        if found.size not in (None, wanted.size):
            raise UserError(
                f"The result is {data}, but {option} asks for {wanted.size}. Change or remove it.", option=option
            )
        if shared.out_dim is not None:
            value = ops.view(value, replace(data, sparse=wanted)) if data.sparse else ops.rename(value, {found: wanted})
    if shared.out_shape is not None:
        expected = data.with_dims(dim for dim in shared.out_shape if dim != data.sparse)
        value = ops.rename(value, ctx.matching.pairs(value.data, expected))
        if set(value.data.axes) != set(expected.dims):
            message = f"The result has the axes {list(value.data.axes)}, but out_shape has {list(expected.dims)}."
            raise UserError(message, option="out_shape")
    return value


def _attach_loss(ctx: Context, value: Value) -> Task[None]:
    """Runs after the layer is built, as a loss may read layers that read this one."""
    loss = ctx.definition.loss
    assert loss is not None
    found: dict[str, Built] = {}
    for _, name in references.names_in(loss):
        with blame(ctx.place, option="loss_opts"):
            if (built := (yield ctx.scope.lookup(name))) is None:
                return
        found[name] = built
    ctx.scope.record.looks_across_time |= loss.recurrent
    if loss.counts_under_a_beam(ctx) or value.beam is None:
        target = ctx.targets[0] if loss.needs_target else value
        with blame(ctx.place, option="loss"):
            subject = loss.subject(ctx, value)
        ctx.scope.record.losses.append(LossUse(ctx, references.resolved(loss, found), subject, target))


def _initial_option(ctx: Context, found: Mapping[str, Built]) -> Any:
    given = ctx.shared.initial_output
    return found[given].value if isinstance(given, str) and given in found else given


def _initial_output(ctx: Context, layer: Layer, value: Value, given: Any) -> Value:
    with blame(ctx.place, option="initial_output"):
        if isinstance(given, Value):
            return given
        if isinstance(given, np.ndarray):
            dims = value.data.own_axes[len(value.data.own_axes) - given.ndim :]
            if given.shape != tuple(dim.size for dim in dims):
                raise UserError(f"The array has the shape {given.shape}, but the layer is {value.data}.")
            return constant(given, dims, value.dtype)
        if given == "var":
            return ctx.parameter(f"init_{ctx.name}_var", [dim for dim in value.data.own_axes if not dim.dynamic])
        if given != "apply(0)":
            return constant({"zeros": 0, "ones": 1}.get(given, given), dtype=value.dtype)
        again = ctx.scope.context(ctx.name)
        again.targets, again.lenders, again.mode = ctx.targets, ctx.lenders, replace(ctx.mode, train=False)
        again.source_layers = [Built(ops.zeros_like(x)) for x in ctx.sources]
        result = layer.build(again)
        if not isinstance(result, Value):
            raise UserError("apply(0) is not defined for a layer that holds other layers.")
        return result
