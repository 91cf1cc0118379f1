"""Where code from a config enters the graph: as primitives if it is plain arithmetic, or else as one opaque node."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from returnn_tf.compat.data import DataView
from returnn_tf.compat.layers import CODE_NAMES, LayerView, NetworkView, code_scope
from returnn_tf.errors import UserError, blame, suggest, user_code
from returnn_tf.graph import ops
from returnn_tf.graph.primitives.opaque import Argument, Opaque
from returnn_tf.graph.value import Value, bind, newest_beam
from returnn_tf.network import arithmetic_code
from returnn_tf.network.layer import Built
from returnn_tf.options import from_options
from returnn_tf.tensor import BATCH, Data
from returnn_tf.tensor.description import Description

if TYPE_CHECKING:
    from returnn_tf.network.context import Context

Code = str | Callable[..., Any]

_ALMOST_ZERO = 1e-10  # whose square is still a normal float32


def opaque(
    ctx: Context, run: Callable[[LayerView, list[DataView]], Any], arguments: Sequence[Value], out: Data
) -> Value:
    """Calls `run(self, arguments)` on real tensors, whenever the graph is lowered. Padding is blank on both sides."""

    def code(given: Sequence[Argument], template: Data) -> Any:
        *views, global_step = (DataView.of(x.data, x.tensor, x.lengths) for x in given)
        return run(layer_view(ctx, views, template, global_step.placeholder), views)

    beam = newest_beam(arguments)
    values = _blanked([beam.adopt(x) if beam else x for x in (*arguments, ctx.global_step)])
    extents = {dim: extent for x in values for dim, extent in x.extents.items()}
    if unknown := [dim for dim in out.dims if dim.dynamic and dim not in (*extents, BATCH)]:
        raise UserError(f"Nothing tells the lengths of the axis {unknown[0]}: no source has it.", option="out_type")
    lengths = {dim: extent.lengths for dim, extent in extents.items() if extent.lengths is not None}
    live = dict.fromkeys(mask for x in values for mask in x.live)
    op = Opaque(code, tuple(x.data for x in values), tuple(lengths), replace(out, dims=out.axes), ctx.place)
    return ops.mask(bind(op, *values, *lengths.values(), *live, new=[ctx.batch] * (BATCH not in extents)), 0)


def _blanked(values: Sequence[Value]) -> list[Value]:
    """With zeros in their padding, or almost zeros if one of them is broadcast over padding.

    That one's gradient is a sum over the padding too, to which a logarithm of 0 or a division by it would add NaN.
    """
    padded = {dim for x in values if (real := ops.valid(x)) is not None for dim in real.dims}
    loops = any(x.live for x in values)
    at_risk = any(x.data.is_float and (not padded <= set(x.dims) or (loops and not x.live)) for x in values)
    return [ops.mask(x, _ALMOST_ZERO if at_risk and x.data.is_float else 0) for x in values]


def layer_view(
    ctx: Context, sources: Sequence[DataView] = (), out: Data | None = None, global_step: Any = None
) -> LayerView:
    """What config code knows as `self`."""
    network = NetworkView(ctx.config, ctx.mode.train, ctx.mode.search, ctx.mode.score, global_step)
    inputs = [LayerView(name, network, view) for name, view in zip(ctx.source_names, sources, strict=False)]
    return LayerView(ctx.name, network, DataView.of(out) if out else None, inputs)


def evaluate(
    ctx: Context, code: Code, sources: Sequence[Value], names: Mapping[str, Any], out: Callable[[Data], Data]
) -> Value:
    """Code that reads its inputs as `source(i)`. `out` gives its type, from the type of the sources together."""
    tree = _parse(code, names, len(sources)) if isinstance(code, str) else None
    if tree is not None and arithmetic_code.is_arithmetic(tree, names):
        aligned = ctx.align(sources)
        try:
            result = arithmetic_code.evaluate(tree, aligned, names)
        except (ArithmeticError, TypeError) as error:
            raise UserError(f"{code!r} fails: {error}.") from None
        return ops.broadcast(result, [x.extent(dim) for x in aligned for dim in x.data.axes])

    def run(layer: LayerView, views: list[DataView]) -> Any:
        given = {**names, "source": layer.source_reader(views), "self": layer}
        return code(**given) if callable(code) else eval(code.strip(), {**code_scope(), **given})

    lenient = replace(ctx.matching, stretch_size_one=False, allow_other_features=True)
    arguments = lenient.align(sources)
    stretched = replace(lenient, stretch_size_one=True).align(arguments)
    return opaque(
        ctx, run, arguments, out(Data.broadcast(*(x.data for x in stretched)) if sources else Data.of([BATCH]))
    )


def declared_type(ctx: Context, like: Data) -> Data:
    """The type that out_type, n_out and out_shape declare. What they leave open is as in `like`."""
    shared = ctx.shared
    with blame(option="out_type"):
        given = shared.out_type
        if callable(given):
            layer = layer_view(ctx, [DataView.of(replace(x.data, dims=x.data.axes)) for x in ctx.sources])
            with user_code():
                given = given(sources=layer.sources, network=layer.network, name=ctx.name, **_plain_options(ctx))
        if isinstance(given, DataView):
            return given.data.renamed(ctx.matching.pairs(given.data, like) | _unknown_times(given.data, like))
        options = dict(given or {})
        if shared.out_shape is not None:
            options.setdefault(
                "dims", like.without(*set(like.dims) - set(shared.out_shape)).including(shared.out_shape).dims
            )
        elif (shared.n_out or shared.out_dim) and "shape" not in options:
            options.setdefault("dim", ctx.out_dim().size)
        return from_options(Description, options).template(ctx.path, replace(like, dims=like.axes))


def custom_parameter(ctx: Context, custom: Callable[..., Any], lender: Built | None, name: str, data: Data) -> Value:
    """What the function of `reuse_params` makes of the lender's parameters."""
    lent = dict(lender.parameters if lender else {})

    def run(layer: LayerView, views: list[DataView]) -> Any:
        params = {key: view.placeholder for key, view in zip(lent, views, strict=True)}
        shape = tuple(map(int, data.dims))
        reused = LayerView("reuse_layer", layer.network, params=params)
        return custom(reuse_layer=reused, base_layer=layer, name=name, shape=shape, dtype=data.dtype)

    return opaque(ctx, run, list(lent.values()), data)


def _plain_options(ctx: Context) -> dict[str, Any]:
    return {
        key: value for key, value in ctx.definition.given.items() if key not in ("class", "from", "name", "out_type")
    }


def _unknown_times(data: Data, like: Data) -> dict[Any, Any]:
    """A dynamic axis that config code made up stands for one of the sources'."""
    made_up, free = (
        [dim for dim in a.own_axes if dim.dynamic and dim not in b.dims] for a, b in ((data, like), (like, data))
    )
    return dict(zip(made_up, free, strict=False))


def _parse(code: str, names: Mapping[str, Any], source_count: int) -> ast.expr:
    """Finds the mistakes that need no tensor."""
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        raise UserError(f"{code!r} is not a Python expression: {error.msg}.") from None
    known = {*names, *CODE_NAMES, "source", "self"}
    known |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    known |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id not in known and not hasattr(builtins, node.id):
            raise UserError(f"In {code!r}, the name {node.id!r} is not defined. {suggest(node.id, known)}")
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "source" and node.args:
            index = ast.unparse(node.args[0])
            if index.removeprefix("-").isdecimal() and not -source_count <= int(index) < source_count:
                raise UserError(f"{code!r} reads source({index}), but there are only {source_count} sources, from 0.")
    return tree
