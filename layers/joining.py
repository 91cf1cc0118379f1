"""Layers that make an axis longer, or join several."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import ragged
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.context import required
from returnn_tf.tensor import Axes, Axis, Data, Dim

from .operands import at_least, axes_of, axis_of, in_place, matched, own_axis


@layer("concat")
class Concat(Layer):
    """Joins its inputs, each along an axis of its own. In time, each starts right after the one before ends.

    Example: {"class": "concat", "from": [("data", "T"), ("data", "T")]}
    """

    from_: Sequence[tuple[Value, Axis]]
    """Pairs of a layer and its axis."""
    allow_broadcast: bool = False
    """Lets an input lack some of the other axes."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        dims = [own_axis(ctx, x, axis, "from") for x, axis in required(self.from_)]
        values = ctx.align([x for x, _ in self.from_], apart=dims)
        parts = list(zip(values, dims, strict=True))
        if not self.allow_broadcast and len({frozenset(x.data.own_axes) - {dim} for x, dim in parts}) > 1:
            raise UserError(f"The other axes of {values} differ. Set allow_broadcast if that is right.", option="from")
        y, out = ragged.joined(parts)
        return ragged.named(y, out, ctx.shared.out_dim)


@layer("stack")
class Stack(Layer):
    """Lines its inputs up along a new axis.

    Example: {"class": "stack", "from": ["data", "data"]}
    """

    axis: int | None = None
    """The position of the new axis. By default it follows the spatial ones."""
    out_spatial_dim: Dim | None = None

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        one, out = ctx.dim("one", 1), self.out_spatial_dim or ctx.dim("stack", len(ctx.sources))
        values = ctx.align(required(ctx.sources))
        y = ops.concat([(ops.broadcast(x, [one]), one) for x in values], out)
        like = Data.broadcast(*(x.data for x in values))
        axes = list(like.axes)
        last = len(axes) - (bool(axes) and axes[-1] == like.feature)
        axes.insert(last if self.axis is None else self.axis % (len(axes) + 1), out)
        return ops.view(y, like.with_dims(axes).with_feature(like.feature))


@layer("tile")
class Tile(Layer):
    """Repeats whole axes, end to end.

    Example: {"class": "tile", "from": "data", "multiples": {"F": 2}}
    """

    multiples: Mapping[Axis, int]
    out_dims: Mapping[Axis, Dim] | None = None

    def build(self, ctx: Context) -> Value:
        y = x = ctx.input
        tags = {axis_of(ctx, x, axis, "out_dims"): tag for axis, tag in (self.out_dims or {}).items()}
        for axis, times in self.multiples.items():
            at_least(1, multiples=times)
            dim = own_axis(ctx, x, axis)
            extent = x.extent(dim)
            out = extent.derive(dim * times, lambda n, times=times: n * times)  # type: ignore[misc]
            y = ragged.take(y, dim, out.positions % ops.maximum(extent.counts, 1), [out.dim])
            y = ragged.named(y, out.dim, tags.get(dim))
        return y


@layer("pad")
class Pad(Layer):
    """Adds entries at both ends of axes. A sequence is padded at its own end.

    Example: {"class": "pad", "from": "data", "axes": "T", "padding": (2, 0)}
    """

    axes: Axes
    padding: int | Sequence[int] | Sequence[Sequence[int]]
    """How many entries go (before, after): one pair or number for all axes, or a list with a pair for each."""
    value: float = 0
    mode: Literal["constant", "reflect", "symmetric", "replication", "CONSTANT", "REFLECT", "SYMMETRIC"] = "constant"
    """"reflect" and "symmetric" mirror the sequence, without and with its edge. "replication" repeats the edge."""
    out_dims: Dim | Sequence[Dim] | None = None
    handle_dynamic_dims: bool | None = None
    """Has no effect: a sequence gets the result that it would get alone."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dims = axes_of(ctx, x, self.axes)
        tags: Sequence[Dim | None] = [self.out_dims] if isinstance(self.out_dims, Dim) else self.out_dims or []
        if len(tags) not in (0, len(dims)):
            raise UserError(f"This needs one Dim for each of the axes {list(dims)}.", option="out_dims")
        for dim, (before, after), tag in zip(dims, self._pairs(dims), tags or [None] * len(dims), strict=True):
            y = ragged.padded(x, own_axis(ctx, x, dim), before, after, self.mode.lower(), self.value)  # type: ignore[arg-type]
            x = ragged.named(y, in_place(y, x, dim), tag)
        return x

    def _pairs(self, dims: Sequence[Dim]) -> list[Sequence[int]]:
        given: list = [self.padding] * 2 if isinstance(self.padding, int) else list(self.padding)
        pairs = [given] * len(dims) if all(isinstance(entry, int) for entry in given) else given
        if len(pairs) != len(dims) or any(len(pair) != 2 or min(pair) < 0 for pair in pairs):
            message = f"This needs a pair of numbers from 0 up for each of {list(dims)}, but is {self.padding}."
            raise UserError(message, option="padding")
        return pairs


def _extended(ctx: Context, x: Value, dim: Dim, frame: Value | float, times: Extent, *, first: bool) -> Value:
    """x, with the frame so many times before or after it."""
    if not isinstance(frame, Value):
        frame = ops.constant(frame, dtype=x.dtype)
    frame = matched(ctx, frame, x, [dim])
    if not set(frame.data.own_axes) <= set(x.data.without(dim).dims):
        raise UserError(f"The layer {frame.data} is not a single frame of {x.data}.")
    parts = [(x, dim), (ops.broadcast(frame, [times]), times.dim)]
    y, out = ragged.joined(parts[::-1] if first else parts)
    y = ops.view(y, x.data.renamed({dim: out}).including(y.dims))
    return ragged.named(y, out, ctx.shared.out_dim)


@layer("prefix_in_time")
class PrefixInTime(Layer):
    """Puts frames before each sequence.

    Example: {"class": "prefix_in_time", "from": "data:classes", "prefix": 0}
    """

    axis: Axis = "T"
    prefix: float | Value = 0.0
    repeat: int | Value = 1
    """How many frames: a number, or a layer with one for each sequence."""
    size_base: Value | None = None
    """A layer whose time axis the result has."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = own_axis(ctx, x, self.axis)
        with blame(option="repeat"):
            if isinstance(self.repeat, Value):
                times = ragged.with_lengths(ctx.dim("prefix"), self.repeat)
            else:
                times = Extent.of(ctx.dim("prefix", self.repeat))
        with blame(option="prefix"):
            y = _extended(ctx, x, dim, self.prefix, times, first=True)
        if self.size_base is None:
            return y
        return ops.shift(y, in_place(y, x, dim), self.size_base.extent(axis_of(ctx, self.size_base, "T")), 0)


@layer("postfix_in_time")
class PostfixInTime(Layer):
    """Puts frames right after each sequence's last one.

    Example: {"class": "postfix_in_time", "from": "data:classes", "postfix": 0}
    """

    axis: Axis = "T"
    postfix: float | Value = 0.0
    repeat: int = 1

    recurrent = True

    def build(self, ctx: Context) -> Value:
        at_least(0, repeat=self.repeat)
        x = ctx.input
        dim, times = own_axis(ctx, x, self.axis), Extent.of(ctx.dim("postfix", self.repeat))
        with blame(option="postfix"):
            return _extended(ctx, x, dim, self.postfix, times, first=False)
