"""Where code from a config enters the graph: as primitives if it is plain arithmetic, or else as one opaque node."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from returnn_tf.compat import eval_code, search
from returnn_tf.compat.data import DataView
from returnn_tf.compat.layers import LayerView, own_view
from returnn_tf.compat.reach import keeps_reduced_axes, reaches_past_its_sources
from returnn_tf.compat.reading import Inputs, Run, visible
from returnn_tf.compat.tf1 import tf
from returnn_tf.errors import UserError, blame, suggest, user_code
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value, newest_beam
from returnn_tf.network import arithmetic_code
from returnn_tf.network.layer import Built
from returnn_tf.network.opaque_call import OpaqueCall, type_of
from returnn_tf.options import from_options
from returnn_tf.tensor import BATCH, Data
from returnn_tf.tensor.description import Description

if TYPE_CHECKING:
    from returnn_tf.network.context import Context

Code = str | Callable[..., Any]


def layer_view(ctx: Context, sources: Sequence[Value] = (), out: Data | None = None) -> LayerView:
    """What config code knows as `self`, with templates in place of tensors."""
    layer = own_view(Run(Inputs(ctx)), sources)
    if out is not None:
        layer.output = DataView.of(out)
    return layer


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

    def run(layer: LayerView) -> Any:
        unknown = [dim for dim in layer.output.data.own_axes if dim.dynamic and dim not in layer.output.lengths]
        if unknown and isinstance(declared := _out_type(ctx, layer), DataView):
            layer.output.size_placeholder.update(declared.size_placeholder)
        result, out_type = eval_code.call(code, layer, names), ctx.shared.out_type
        wants_floats = isinstance(out_type, Mapping) and "dtype" in out_type and layer.output.data.is_float
        is_integer = getattr(getattr(result, "dtype", None), "is_integer", False)
        return tf.cast(result, layer.output.dtype) if wants_floats and is_integer else result

    lenient = replace(ctx.matching, stretch_size_one=False, allow_other_features=True)
    arguments = lenient.align(sources)
    stretched = replace(lenient, stretch_size_one=True).align(arguments)
    like = Data.broadcast(*(x.data for x in stretched)) if sources else Data.of([BATCH])
    compiled = code if tree is None else compile(ast.Expression(tree), "<eval>", "eval")
    call = OpaqueCall(ctx, run, arguments, out(like), newest_beam(arguments))
    has_time = any(dim.dynamic for dim in call.out.own_axes)
    may_shrink = has_time and keeps_reduced_axes([compiled], ctx.config.typed_dict)
    return call.value(rehearse=may_shrink or _is_wide(ctx, compiled, *names.values()))


def declared_type(ctx: Context, like: Data) -> Data:
    """The type that out_type, n_out and out_shape declare. What they leave open is as in `like`."""
    shared, layer = ctx.shared, layer_view(ctx, ctx.sources)
    with blame(option="out_type"):
        with user_code():
            given = _out_type(ctx, layer)
        if isinstance(given, DataView):
            return type_of(given, layer.network._run, like)
        options = dict(given or {})
        if shared.out_shape is not None:
            options.setdefault(
                "dims", like.without(*set(like.dims) - set(shared.out_shape)).including(shared.out_shape).dims
            )
        elif (shared.n_out or shared.out_dim) and "shape" not in options:
            options.setdefault("dim", ctx.out_dim().size)
        return _along_size_target(ctx, from_options(Description, options).template(ctx.path, visible(like)), like)


def _along_size_target(ctx: Context, data: Data, like: Data) -> Data:
    """Where sources have several time axes and the result one, `size_target` tells which."""
    key = ctx.shared.size_target
    if key is None or data.time is None or ctx.step is not None:
        return data
    time = ctx.scope.lookup_now(key.removeprefix("layer:") if ":" in key else f"data:{key}").value.data.time
    return data.renamed({data.time: time}) if time and time in like.dims and time not in data.dims else data


def custom_parameter(ctx: Context, custom: Callable[..., Any], lender: Built | None, name: str, data: Data) -> Value:
    """What the function of `reuse_params` makes of the lender's parameters."""
    lent = dict(lender.parameters if lender else {})

    def run(layer: LayerView) -> Any:
        reused = LayerView(layer.network, "reuse_layer", "reuse_layer", None)
        reused.params = {key: source.output.placeholder for key, source in zip(lent, layer.sources, strict=True)}
        return custom(
            reuse_layer=reused, base_layer=layer, name=name, shape=tuple(map(int, data.dims)), dtype=data.dtype
        )

    return OpaqueCall(ctx, run, list(lent.values()), data).value(rehearse=False)


def custom_scores(ctx: Context, combine: Callable[..., Any], arguments: Sequence[Value]) -> Value:
    """What `custom_score_combine` makes of the arguments that `compat.search.combine_scores` lists."""
    call = OpaqueCall(ctx, lambda layer: search.combine_scores(combine, layer), arguments, arguments[0].data)
    return call.value(rehearse=_is_wide(ctx, combine))


def after_checks(ctx: Context, checks_of: Callable[..., Any], value: Value) -> Value:
    """The value, once the ops of `control_dependencies_on_output` have run."""
    counts: list[int] = []

    def run(layer: LayerView) -> Any:
        *layer.sources, own = layer.sources
        layer.output = own.output
        checks = list(checks_of(layer) or ())
        counts.append(len(checks))
        with tf.control_dependencies([check for check in checks if check is not None]):
            return tf.identity(layer.output.placeholder)

    checked = OpaqueCall(ctx, run, [*ctx.sources, value], value.data, value.beam).value(rehearse=True)
    return checked if counts[0] else value


def _is_wide(ctx: Context, *code: Any) -> bool:
    return reaches_past_its_sources(code, ctx.config.typed_dict)


def _out_type(ctx: Context, layer: LayerView) -> Any:
    given = ctx.shared.out_type
    if not callable(given):
        return given
    options = {key: x for key, x in ctx.definition.given.items() if key not in ("class", "from", "name", "out_type")}
    return given(sources=layer.sources, network=layer.network, name=ctx.name, **options)


def _parse(code: str, names: Mapping[str, Any], source_count: int) -> ast.expr:
    """Finds the mistakes that need no tensor."""
    try:
        tree = ast.parse(code.strip(), mode="eval").body
    except SyntaxError as error:
        raise UserError(f"{code!r} is not a Python expression: {error.msg}.") from None
    known = {*names, *eval_code.CODE_NAMES}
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
