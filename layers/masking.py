"""Computing on some frames only."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Built, Context, Layer, layer
from returnn_tf.network.scope import Lookup, Scope
from returnn_tf.network.tasks import Task, finished
from returnn_tf.tensor import SINGLE_STEP, Axis, Dim

from .operands import own_axis


def _mask_axis(ctx: Context, mask: Value, named: Axis | None = None) -> Dim | None:
    """The axis along which the mask picks frames. None if it is about this step of the loop."""
    if mask.dtype != "bool":
        raise UserError(
            f"A mask must be bool, but this one is {mask.data}. Make it with a compare layer.", option="mask"
        )
    if ctx.step is not None and (named == SINGLE_STEP or not mask.data.own_axes):
        return None
    return own_axis(ctx, mask, "T" if named is None else named, "mask")


def _held(ctx: Context, mask: Value, x: Value, initial: Value | None = None) -> Value:
    """In a loop: x at the last step where the mask held."""
    first = ops.zeros_like(x) + _initial_number(ctx) if x.dtype != "bool" else ops.zeros_like(x)
    first = first if initial is None else ops.broadcast(initial, map(first.extent, first.dims))
    held = ops.where(mask, *ctx.align([x, ctx.state("held", first)]))
    ctx.update("held", held)
    return held


def _initial_number(ctx: Context) -> float:
    given = ctx.shared.initial_output
    return given if isinstance(given, (int, float)) else int(isinstance(given, str) and given == "ones")


@layer("masked_computation")
class MaskedComputation(Layer):
    """Applies a layer to the frames where the mask holds.

    Over a sequence, the result has only those frames. In a loop, the layer keeps its output and all its state at the
    other steps.

    Example: {"is_label": {"class": "compare", "from": "data:classes", "kind": "greater", "value": 0},
              "output": {"class": "masked_computation", "from": "data", "mask": "is_label",
                         "unit": {"class": "linear", "from": "data", "n_out": 3}}}
    """

    mask: Value
    unit: Mapping[str, Any]
    """A layer's dict. Its source "data" is this layer's input."""
    masked_from: Value | None = None
    """The input with its frames picked already. A loop takes "from" instead."""
    in_spatial_dim: Axis | None = None
    out_spatial_dim: Dim | None = None

    inputs = "separate"
    recurrent = True

    def unread(self, ctx: Context) -> Collection[str]:
        return ["masked_from"] if ctx.step is not None else ["from"] if self.masked_from is not None else []

    def inner_names(self, ctx: Context) -> Scope | None:
        scope, name = ctx.branch("unit", self.unit)
        return scope.inner_scope(name) if "subnetwork" in self.unit else None

    def build(self, ctx: Context) -> Task[Value | None]:
        time = _mask_axis(ctx, self.mask, self.in_spatial_dim)
        if time is not None:
            return ctx.pass_on((yield self._on_picked_frames(ctx, time)))
        gate = self.mask if ctx.scope.gate is None else ctx.scope.gate & self.mask
        y = ctx.pass_on(inner := (yield self._run_unit(ctx, ctx.join(ctx.sources) if ctx.sources else None, gate=gate)))
        return None if y is None else _held(ctx, self.mask, y, inner.initial() if inner.initial else None)

    def guess(self, ctx: Context) -> Value | None:
        """The size that the unit's own output declares."""
        unit = self.unit
        while isinstance(unit, Mapping) and isinstance(unit.get("subnetwork"), Mapping) and "n_out" not in unit:
            unit = unit["subnetwork"].get("output")
        size = unit.get("n_out") if isinstance(unit, Mapping) else None
        if ctx.declared_dim is None and isinstance(size, int):
            return ops.fill(0, [ctx.batch, ctx.dim("feature", size, "feature")])
        return super().guess(ctx)

    def _on_picked_frames(self, ctx: Context, time: Dim) -> Lookup:
        out = self.out_spatial_dim or ctx.dim("picked")

        def picked(outer: Built) -> Built:
            if time not in outer.value.dims:
                return outer
            return Built(ops.compress(outer.value, self.mask, time, out), origins=outer.origins)

        if isinstance(self.masked_from, Value):
            x: Value | None = ops.rename(self.masked_from, {ctx.axis(self.masked_from, "T"): out})
        elif ctx.sources:
            x = ctx.join(ctx.sources)
            own = time if time in x.dims else ctx.axis(x, "T")
            x = ops.match_dim(x, own, self.mask.extent(time), f"In {ctx.path!r}, the input and the mask")
            x = ops.compress(x, self.mask, time, out)
        else:
            x = None
        return self._run_unit(ctx, x, on_entry=picked)

    def _run_unit(self, ctx: Context, x: Value | None, **changes: Any) -> Lookup:
        def own_data(key: str | None) -> Lookup | None:
            return finished(ctx.as_source(x)) if x is not None and key in (None, "data") else None

        scope, name = ctx.branch("unit", self.unit, own_data=own_data, **changes)
        return scope.lookup(name)


@layer("unmask")
class Unmask(Layer):
    """Puts the frames of a `masked_computation` back in their places. The other frames repeat the last of them.

    Example: {"is_label": {"class": "compare", "from": "data:classes", "kind": "greater", "value": 0},
              "picked": {"class": "masked_computation", "from": "data", "mask": "is_label",
                         "unit": {"class": "copy", "from": "data"}},
              "output": {"class": "unmask", "from": "picked", "mask": "is_label"}}
    """

    mask: Value

    inputs = "separate"
    recurrent = True
    follows_sources = True

    def build(self, ctx: Context) -> Value:
        x, time = ctx.join(ctx.sources), _mask_axis(ctx, self.mask)
        if time is None:
            return _held(ctx, self.mask, x)
        return ops.spread(x, ctx.axis(x, "T"), self.mask, time, _initial_number(ctx))
