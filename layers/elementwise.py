"""Layers that work on each element of their broadcast sources."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Mapping
from dataclasses import field
from typing import Any, Literal

from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Change, Context, Layer, config_code, layer
from returnn_tf.network.context import required

from .activations import activate

Comparison = Literal["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
_FUNCTION_OF_KIND = {"sub": "subtract", "mul": "multiply", "mod": "floormod", "average": "add"}


def aligned_sources(ctx: Context, allow_broadcast_all_sources: bool | None) -> list[Value]:
    sources = ctx.align(required(ctx.sources))
    axes = {dim for x in sources for dim in x.data.axes}
    if all(len(x.data.axes) < len(axes) for x in sources) and not (allow_broadcast_all_sources or ctx.shared.out_shape):
        mend = f"one source must have all of the axes {list(axes)}, unless out_shape names them."
        if allow_broadcast_all_sources is False:
            raise UserError(f"Without allow_broadcast_all_sources, {mend}")
        ctx.refuse_since(Change.BROADCASTING_ALL_SOURCES_IS_EXPLICIT, mend)
    return sources


@layer("activation")
class Activation(Layer):
    """Applies an activation.

    Example: {"class": "activation", "from": "data", "activation": "relu"}
    """

    activation: str | None
    opts: Mapping[str, Any] | None = None
    """Keywords for it, such as `alpha` of `leaky_relu`."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        return activate(ctx, ctx.input, self.activation, self.opts)


@layer("gating")
class Gating(Layer):
    """The first half of the features, times the second half as its gate: [..., F] -> [..., F / 2].

    Example: {"class": "gating", "from": "data", "activation": "identity"}
    """

    activation: str | None
    gate_activation: str | None = "sigmoid"

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        if int(x.feature) % 2:
            raise UserError(f"The input is {x.data}, which has no two halves. Give it an even n_out.")
        half = x.feature // 2
        value, gate = (ops.shift(x, x.feature, half, start) for start in (0, int(half)))
        return activate(ctx, value, self.activation) * activate(
            ctx, gate, self.gate_activation, None, "gate_activation"
        )


@layer("combine")
class Combine(Layer):
    """Combines its sources element by element, from the left. Missing axes broadcast.

    Example: {"class": "combine", "kind": "add", "from": ["data", "data"]}
    """

    kind: Literal[
        "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "average", "maximum", "minimum",
        "squared_difference", "logical_and", "logical_or", "eval",
    ]  # fmt: skip
    activation: str | None = None
    with_bias: bool = False
    allow_broadcast_all_sources: bool | None = None
    """Whether the result may have more axes than any one source."""
    eval: str | Callable[..., Any] | None = None
    """For the kind "eval": an expression in `source(i)`, or a function with the keywords `source` and `self`."""
    eval_locals: Mapping[str, Any] | None = None
    """More names for the expression, or keywords for the function."""
    eval_for_output_loss: bool = False
    """The sources are alignments, as of `fast_bw`. Their losses, which `via_layer` reports, go through `eval` too."""

    inputs = "separate"
    follows_sources = True

    def build(self, ctx: Context) -> Value:
        if (self.kind == "eval") != (self.eval is not None):
            raise UserError('The kind "eval" and the option eval go together.', option="kind")
        y = self._combined(ctx) if self.eval is None else self._evaluated(ctx, self.eval)
        if self.eval_for_output_loss:
            ctx.expose("scores", -self._evaluated_losses(ctx))
        if self.with_bias:
            y = y + ctx.parameter("b", [y.feature])
        return activate(ctx, y, self.activation)

    def _combined(self, ctx: Context) -> Value:
        sources = aligned_sources(ctx, self.allow_broadcast_all_sources)
        y = functools.reduce(functools.partial(ops.elementwise, _FUNCTION_OF_KIND.get(self.kind, self.kind)), sources)
        return y / len(sources) if self.kind == "average" else y

    def _evaluated(self, ctx: Context, code: config_code.Code) -> Value:
        ctx.scope.record.looks_across_time = True
        declared = functools.partial(config_code.declared_type, ctx)
        with blame(option="eval"):
            y = config_code.evaluate(ctx, code, ctx.sources, self.eval_locals or {}, declared)
        if not isinstance(ctx.shared.out_type, Mapping):
            return y
        wanted = declared(y.data)
        return ops.view(ops.cast(y, wanted.dtype), y.data.with_dtype(wanted.dtype, wanted.sparse))

    def _evaluated_losses(self, ctx: Context) -> Value:
        with blame(option="eval_for_output_loss"):
            if self.eval is None or not all("scores" in source.parts for source in ctx.source_layers):
                raise UserError('This needs the kind "eval", and sources that have a loss, as fast_bw layers do.')
            losses = [-source.parts["scores"]().value for source in ctx.source_layers]
            return config_code.evaluate(ctx, self.eval, losses, self.eval_locals or {}, lambda like: like)

    def guess(self, ctx: Context) -> Value | None:
        out_type = ctx.shared.out_type
        if ctx.sources or not isinstance(out_type, Mapping):
            return super().guess(ctx)
        declared = config_code.declared_type(ctx, ops.fill(0, [ctx.batch]).data)
        known = declared.without(*(dim for dim in declared.own_axes if dim.dynamic))
        return ops.view(ops.fill(0, [ctx.batch, *known.own_axes], known.dtype), known.including([ctx.batch.dim]))


@layer("eval")
class Eval(Combine):
    """Runs code on its sources. Plain arithmetic becomes part of the graph; other code gets TensorFlow tensors.

    The result has the type of the sources together, unless `out_type` says otherwise.

    Example: {"class": "eval", "from": "data", "eval": "0.5 * tf.tanh(source(0))"}
    """

    eval: str | Callable[..., Any] = field()
    """An expression in `source(i)`, or a function with the keywords `source` and `self`."""
    kind: Literal["eval"] = "eval"


@layer("compare")
class Compare(Layer):
    """Whether the comparison holds between each source and the next, and between the last and `value`.

    Example: {"class": "compare", "from": "data", "kind": "greater", "value": 0.0}
    """

    kind: Comparison = "equal"
    value: bool | float | None = None
    allow_broadcast_all_sources: bool | None = None

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        sources = aligned_sources(ctx, self.allow_broadcast_all_sources)
        operands: list[Value | float] = [*sources] if self.value is None else [*sources, self.value]
        if len(operands) < 2:
            raise UserError("There is nothing to compare with. Give a value, or a second source.")
        results = [ops.elementwise(self.kind, a, b) for a, b in itertools.pairwise(operands)]
        return functools.reduce(Value.__and__, results)

    def guess(self, ctx: Context) -> Value | None:
        return ops.broadcast(
            ops.fill(False, [ctx.batch], "bool"), [x.extent(d) for x in ctx.sources for d in x.data.axes]
        )


@layer("switch")
class Switch(Layer):
    """`true_from` where the condition holds, else `false_from`. All three broadcast.

    Example: {
        "positive": {"class": "compare", "from": "data", "kind": "greater", "value": 0.0},
        "output": {"class": "switch", "condition": "positive", "true_from": "data", "false_from": -1.0},
    }
    """

    condition: Value | bool | Callable[..., bool]
    """A layer, or a constant or function that decides when the network is built. The other branch then is not."""
    true_from: Value | bool | float
    false_from: Value | bool | float

    inputs = "none"

    def unread(self, ctx: Context) -> Collection[str]:
        decided = self._decided(ctx)
        return () if decided is None else ["false_from" if decided else "true_from"]

    def build(self, ctx: Context) -> Value:
        if not isinstance(self.condition, Value):
            chosen = self.true_from if self._decided(ctx) else self.false_from
            return chosen if isinstance(chosen, Value) else ops.constant(chosen)
        given = [self.true_from, self.false_from, self.condition]
        values = iter(ctx.align([x for x in given if isinstance(x, Value)]))
        a, b, condition = (next(values) if isinstance(x, Value) else x for x in given)
        assert isinstance(condition, Value)
        with blame(option="condition" if condition.dtype != "bool" else None):
            return ops.where(condition, a, b)

    def guess(self, ctx: Context) -> Value | None:
        known = [x for x in (self.true_from, self.false_from) if isinstance(x, Value)]
        return known[0] if known else super().guess(ctx)

    def _decided(self, ctx: Context) -> bool | None:
        if not callable(self.condition):
            return self.condition if isinstance(self.condition, bool) else None
        with user_code():
            return bool(self.condition(network=config_code.layer_view(ctx).network))
