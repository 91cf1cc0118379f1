"""The option `reuse_params`: which stored parameter, or which other value, a layer gets when it asks for one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from returnn_tf.errors import UserError, blame, suggest
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import config_code
from returnn_tf.network.enclosing import layers_around, records_around
from returnn_tf.network.tasks import Task
from returnn_tf.options import from_options
from returnn_tf.tensor import Data, Dim, find_axes

if TYPE_CHECKING:
    from returnn_tf.network.context import Context
    from returnn_tf.network.scope import Scope


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """The option, or one entry of its map."""

    reuse_layer: str | None = None
    map: Mapping[str, str | Mapping[str, Any] | None] | None = None
    custom: Callable[..., Any] | None = None
    auto_create_missing: bool = False
    layer_output: str | None = None
    shape: Sequence[Dim] | None = None  # the axes of `layer_output`, in the parameter's order

    @staticmethod
    def of(given: str | Mapping[str, Any] | None) -> Reuse:
        if given is None or isinstance(given, str):
            return Reuse(reuse_layer=given)
        with blame(option="reuse_params"):
            return from_options(Reuse, given)

    def entry(self, name: str) -> Reuse:
        """What applies to this parameter: its entry in the map, or else the keys beside the map."""
        for key in (name, name.rpartition("/")[2]):
            if self.map and key in self.map:
                return Reuse.of(self.map[key])
        return self


def lenders_to_build(ctx: Context) -> Iterator[str]:
    """Plain sharing goes by name, so that the lender may even read the borrower. All else needs the layer itself."""
    reuse = Reuse.of(ctx.shared.reuse_params)
    for entry in (reuse, *map(reuse.entry, reuse.map or ())):
        if entry.layer_output:
            yield entry.layer_output
        elif entry.reuse_layer and (entry.custom or entry.auto_create_missing):
            yield entry.reuse_layer


def computed_parameter(ctx: Context, name: str, data: Data) -> Value | None:
    """The value that stands in for the parameter, if the option gives one."""
    reuse = Reuse.of(ctx.shared.reuse_params)
    if reuse.map and not ctx.parameters:
        ctx.scope.agenda.append(functools.partial(_check_map, ctx, reuse.map))
    entry = reuse.entry(name)
    with blame(option="reuse_params"):
        if entry.layer_output is not None:
            return _as_parameter(ctx.lenders[entry.layer_output].value, entry, name, data)
        if entry.custom is not None:
            return config_code.custom_parameter(ctx, entry.custom, ctx.lenders.get(entry.reuse_layer or ""), name, data)
    return None


def stored_name(ctx: Context, name: str) -> tuple[str, bool]:
    """The name in the checkpoint, and whether it is that of another layer's parameter."""
    asked = {(ctx.path, name)}
    while (loan := _loan(ctx, name)) is not None:
        borrower, ctx, name = loan
        if (ctx.path, name) in asked:
            message = f"The layers that lend each other {name!r} form a cycle. One of them must own it."
            raise UserError(message, place=borrower.place, option="reuse_params")
        asked.add((ctx.path, name))
        *_, outermost = layers_around(ctx)
        outermost.scope.agenda.append(functools.partial(_check_loan, outermost.scope, *loan))
    return ctx.parameter_prefix + name, len(asked) > 1


def _loan(ctx: Context, name: str) -> tuple[Context, Context, str] | None:
    """The layer whose option applies, the lender that it names, and what the parameter is called within both."""
    for borrower in layers_around(ctx):
        within = (ctx.parameter_prefix + name).removeprefix(borrower.parameter_prefix)
        entry = Reuse.of(borrower.shared.reuse_params).entry(within)
        with blame(borrower.place, option="reuse_params"):
            if borrower is not ctx and (entry.custom or entry.layer_output):
                raise UserError("custom and layer_output belong on the inner layer that has the parameter.")
            if entry.reuse_layer is None:
                continue
            lender = _context_of(borrower.scope, entry.reuse_layer)
        lent = lender.parameter_prefix + within
        if not entry.auto_create_missing or any(lent in record.parameters for record in records_around(ctx)):
            return borrower, lender, within
    return None


def _context_of(scope: Scope, name: str) -> Context:
    """The layer need not be built yet."""
    home, name = scope.home_of(name)
    head, _, rest = (name, "", "") if name in home.layers else name.partition("/")
    if head not in home.layers:
        raise UserError(f"There is no layer {name!r}. {suggest(head, home.layers)}")
    ctx = home.context(head)
    if not rest:
        return ctx
    inner = ctx.definition.layer.inner_names(ctx)
    if inner is None:
        raise UserError(f"The layer {head!r} holds no other layers, so there is no {name!r}.")
    return _context_of(inner, rest)


def _check_loan(root: Scope, borrower: Context, lender: Context, name: str) -> Task[None]:
    """Runs when all else is built. A lender that nothing reads is built now, unless it is within another layer."""
    if lender.scope is root:
        yield root.lookup(lender.name)
    info = root.record.parameters.get(lender.parameter_prefix + name)
    if info is None or not info.borrowed:
        return
    owned = [key for key, info in root.record.parameters.items() if not info.borrowed]
    lent = [key.removeprefix(lender.parameter_prefix) for key in owned if key.startswith(lender.parameter_prefix)]
    if lent or lender.path in root.record.traced:
        raise UserError(
            f"The layer {lender.path!r} has no parameter {name!r} to lend, only {lent}. "
            f'To give this layer one of its own, add {{"map": {{{name!r}: None}}}} or auto_create_missing.',
            place=borrower.place,
            option="reuse_params",
        )


def _check_map(ctx: Context, entries: Mapping[str, Any]) -> Task[None]:
    yield from ()
    known = {*ctx.parameters, *(name.rpartition("/")[2] for name in ctx.parameters)}
    for name in entries.keys() - known:
        if entries[name] is not None:
            message = f"This layer has no parameter {name!r}. {suggest(name, ctx.parameters)}"
            raise UserError(message, place=ctx.place, option="reuse_params")


def _as_parameter(x: Value, entry: Reuse, name: str, data: Data) -> Value:
    if entry.shape is not None:
        x = ops.transpose(x, find_axes(x.data, entry.shape))
    elif set(x.dims) == set(data.dims):
        x = ops.transpose(x, data.dims)
    if x.dtype != data.dtype or [dim.size for dim in x.dims] != [dim.size for dim in data.dims]:
        raise UserError(f"The parameter {name!r} is {data}, but the layer {entry.layer_output!r} is {x.data}.")
    return ops.view(ops.rename(x, dict(zip(x.dims, data.dims, strict=True))), data)
