"""Products of two layers."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Change, Context, Layer, layer
from returnn_tf.tensor import Axes, Data, Dim

Default = Literal["default"]
_OLD_DEFAULTS = {"red1": -1, "red2": -2, "var1": -2, "var2": -1}


@layer("dot")
class Dot(Layer):
    """The product of two sources, summed over some axes: [common..., var1..., var2...]. Padding does not count.

    An axis that is neither reduced nor named in `var1` or `var2` is common to both sources.

    Example: {"class": "dot", "from": ["data", "data"], "red1": "T", "red2": "T", "var1": "F", "var2": "F"}
    """

    reduce: Axes | None = None
    """The axes to sum over, in both sources."""
    red1: Default | Axes | None = "default"
    """The axes to sum over in the first source. Before behavior_version 3, -1 by default."""
    red2: Default | Axes | None = "default"
    """Those of the second, in the same order. Before behavior_version 3, -2 by default."""
    var1: Default | Axes | None = "default"
    """The first source's own axes. By default "auto": those that the other lacks. Before behavior_version 3, -2."""
    var2: Default | Axes | None = "default"
    """The second source's own axes. By default "auto". Before behavior_version 3, -1."""
    add_var2_if_empty: bool | None = None
    """Adds an axis of size 1 if `var2` names none. On by default before behavior_version 3."""
    use_mask: bool = True
    """Has no effect: padding never counts."""
    debug: bool = False
    """Has no effect."""

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        if len(ctx.sources) != 2:
            raise UserError(f"A dot takes two sources, not {len(ctx.sources)}.", option="from")
        if self.reduce is not None and (self.red1, self.red2) != ("default", "default"):
            raise UserError("Give either reduce, or red1 and red2.", option="reduce")
        a, b = ctx.sources
        red1, red2 = self._axes(ctx, a, "red1") or (), self._axes(ctx, b, "red2") or ()
        if [dim.size for dim in red1] != [dim.size for dim in red2]:
            raise UserError(
                f"The axes to sum over differ: {list(red1)} of {a.data}, and {list(red2)} of {b.data}. "
                "They must have the same sizes, in the same order."
            )
        var1, var2 = self._axes(ctx, a, "var1"), self._axes(ctx, b, "var2")
        if set(red1) & set(var1 or ()) or set(red2) & set(var2 or ()):
            raise UserError(f"An axis of {a.data} or {b.data} is both summed over and kept. Check red1 to var2.")
        rest1, rest2 = a.data.without(*red1, *var1 or ()), b.data.without(*red2, *var2 or ())
        common = _common_axes(ctx, rest1, rest2, by_name_only=var1 is None or var2 is None)
        b = _matched(ctx, b, a, dict(zip(red2, red1, strict=True)) | common)

        y = ops.dot(a, b, red1)
        own1 = var1 or [dim for dim in a.data.own_axes if dim not in (*red1, *b.dims)]
        own2 = [dim for dim in b.data.own_axes if dim not in a.dims]
        add_one = (
            not ctx.follows(Change.DOT_HAS_NEW_DEFAULTS) if self.add_var2_if_empty is None else self.add_var2_if_empty
        )
        if add_one and not own2:
            own2 = [ctx.dim("var2", 1, "feature")]
            y = ops.broadcast(y, own2)
        own = [dim for dim in (*own1, *own2) if not dim.is_batch]
        order = [*(dim for dim in y.dims if dim not in own), *own]
        data = Data((), y.dtype, time=y.data.time).with_dims(order)
        if data.feature is None and own and own[-1] != data.time:
            data = data.with_feature(own[-1])
        return ops.view(y, data)

    def _axes(self, ctx: Context, x: Value, option: str) -> tuple[Dim, ...] | None:
        """None stands for "auto"."""
        given = getattr(self, option)
        if given == "default" and option.startswith("red") and self.reduce is not None:
            given, option = self.reduce, "reduce"
        elif given == "default" and self.reduce is None and not ctx.follows(Change.DOT_HAS_NEW_DEFAULTS):
            given = _OLD_DEFAULTS[option]
        elif given == "default" and option.startswith("red"):
            ctx.refuse_since(Change.DOT_HAS_NEW_DEFAULTS, "a dot needs reduce, or red1 and red2.")
        if given in ("default", "auto") and option.startswith("var"):
            return None
        with blame(option=option):
            if any(isinstance(part, int) for part in (given if isinstance(given, (list, tuple)) else [given])):
                ctx.refuse_since(Change.DOT_HAS_NEW_DEFAULTS, 'the axes of a dot are no numbers. Use "F" or a Dim.')
            return ctx.axes(x, given)


def _common_axes(ctx: Context, first: Data, second: Data, *, by_name_only: bool) -> dict[Dim, Dim]:
    """For each axis of `second` that is common to both: what `first` calls it."""
    common = {dim: dim for dim in second.dims if dim in first.dims}
    if not (by_name_only and ctx.follows(Change.DOT_MATCHES_DIM_TAGS)):
        common |= ctx.matching.pairs(second, first)
    left1 = [dim for dim in first.own_axes if dim not in common.values()]
    left2 = [dim for dim in second.own_axes if dim not in common]
    if by_name_only or not (left1 and left2):
        return common
    if [dim.size for dim in left1] != [dim.size for dim in left2]:
        raise UserError(f"The axes {left1} and {left2} are not common to both sources. Name them in var1 and var2.")
    return common | dict(zip(left2, left1, strict=True))


def _matched(ctx: Context, x: Value, other: Value, pairs: dict[Dim, Dim]) -> Value:
    """x with the other's names for the paired axes, and with names that the other lacks for the rest."""
    clashing = [dim for dim in x.data.own_axes if dim in other.dims and pairs.get(dim) != dim]
    twins = {dim: replace(dim.copy(ctx.path), parent=dim.origin if dim.dynamic else None) for dim in clashing}
    x = ops.rename(x, twins)
    for dim, target in pairs.items():
        if dim != target:
            x = ops.match_dim(x, twins.get(dim, dim), other.extent(target), f"In {ctx.path!r}, the two sources")
    return x
