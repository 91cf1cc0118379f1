"""Layers that see the neighbours of a frame, or in a loop's step the steps so far."""

from __future__ import annotations

import contextlib
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops import framing, indexing, ragged
from returnn_tf.graph.value import Value
from returnn_tf.network import Change, Context, Layer, layer
from returnn_tf.network.shapes import extents_of
from returnn_tf.tensor import SINGLE_STEP, Axis, Dim

from .operands import at_least, axis_of, batch_major, own_axis


def _runs_over_steps(ctx: Context, x: Value, axis: Axis) -> bool:
    if axis == SINGLE_STEP and ctx.step is None:
        raise UserError("single_step_dim only has a meaning inside a rec layer.", option="axis")
    means_time = isinstance(axis, str) and axis.lower() in ("t", "time")
    return ctx.step is not None and (axis == SINGLE_STEP or (means_time and x.data.time is None))


@layer("cumsum")
class Cumsum(Layer):
    """The running sum along an axis. In a loop's step, if the input has no time axis, the sum of the steps so far.

    Example: {"class": "cumsum", "from": "data"}
    """

    axis: Axis = "T"
    additional_left_summand_per_element: float | None = None
    """A number to add to each entry first."""
    reverse: bool = False

    recurrent = True
    follows_sources = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        if self.additional_left_summand_per_element is not None:
            x = x + self.additional_left_summand_per_element
        if not _runs_over_steps(ctx, x, self.axis):
            return indexing.cumsum(x, axis_of(ctx, x, self.axis), reverse=self.reverse)
        if self.reverse:
            raise UserError("A loop's step cannot see later steps. Move this layer out of the unit.", option="reverse")
        start = ctx.shared.initial_output
        first = ops.zeros_like(x) + (start if isinstance(start, (Value, int, float)) else int(start == "ones"))
        total = ops.elementwise("add", *ctx.align([x, ctx.state("sum", first)]))
        ctx.update("sum", total)
        return total


def frames_left(size: int, left: int | None, right: int | None) -> int:
    """How many frames of a window lie before its own. If its size is even, by default one fewer than after it."""
    found = left if left is not None else (size - 1) // 2 if right is None else size - 1 - right
    if not 0 <= found < size or right not in (None, size - 1 - found):
        raise UserError(f"window_left, window_right and the frame itself must add up to the window's size, {size}.")
    return found


@layer("window")
class Window(Layer):
    """For each frame, those around it along a new axis, with zeros past the ends: [B, T, F] -> [B, T, window, F].

    In a loop's step, if the input has no time axis, the window holds the last steps, oldest first.

    Example: {"class": "window", "from": "data", "window_size": 3}
    """

    window_size: int | None = None
    window_dim: Dim | None = None
    window_left: int | None = None
    """How many frames lie before the frame itself. By default the window is centred, with any odd frame after it."""
    window_right: int | None = None
    axis: Axis = "T"
    out_spatial_dim: Dim | None = None
    padding: Literal["same", "valid"] = "same"
    """"valid" leaves out the windows that reach past an end."""
    stride: int = 1

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, taps = ctx.input, self._taps(ctx)
        if _runs_over_steps(ctx, x, self.axis):
            return self._of_steps(ctx, x, taps)
        left = frames_left(int(taps), self.window_left, self.window_right)
        dim = own_axis(ctx, x, self.axis)
        y, out = framing.frames(batch_major(x), dim, taps, self.stride, left if self.padding == "same" else None)
        if ctx.follows(Change.WINDOW_HAS_NEW_AXIS_ORDER):
            y = ops.transpose(y, (taps, out, *y.data.without(taps, out).dims))
        elif dim == x.data.feature:
            y = ops.view(y, y.data.with_feature(taps))
        return ragged.named(y, out, self.out_spatial_dim)

    def _taps(self, ctx: Context) -> Dim:
        if self.window_dim is None and self.window_size is None:
            raise UserError("Give window_size or window_dim.")
        taps = self.window_dim or ctx.dim("window", self.window_size)
        if self.window_size not in (None, taps.size):
            raise UserError(f"window_size is {self.window_size}, but window_dim is {taps}.")
        at_least(1, window_size=int(taps), stride=self.stride)
        return taps

    def _of_steps(self, ctx: Context, x: Value, taps: Dim) -> Value:
        # Old configs count the step itself among those on the left.
        given = int(taps) - 1 if self.window_left == taps.size else self.window_left
        left = frames_left(int(taps), given, self.window_right)
        if left != int(taps) - 1 or self.stride != 1 or self.padding != "same":
            raise UserError('A step sees only those before it. Set window_right to 0, stride to 1, padding to "same".')
        own, kept, newest = x.data.own_axes, ctx.dim("kept", left), ctx.dim("newest", 1)
        order = x.data.with_dims((*(dim for dim in x.data.axes if dim not in own), taps, *own))
        before = ctx.state("window", ops.broadcast(ops.zeros_like(x), [taps]))
        parts = [ops.shift(before, taps, kept, 1), ops.broadcast(x, [newest])]
        y = ops.concat(list(zip(ctx.align(parts, apart=[kept, newest]), [kept, newest], strict=True)), taps)
        y = ops.view(y, order.with_feature(x.data.feature).including(y.dims))
        ctx.update("window", y)
        return y


@layer("fold")
class Fold(Layer):
    """The inverse of `window`: puts each entry back at its frame, and combines those that meet.

    Example: {
        "window": {"class": "window", "from": "data", "window_size": 3},
        "output": {"class": "fold", "from": "window", "mode": "mean", "in_spatial_dim": "T", "window_dim": "dim:3"},
    }
    """

    mode: Literal["sum", "mean", "avg"]
    in_spatial_dim: Axis
    window_dim: Axis
    out_spatial_dim: Dim | None = None
    """The axis of the result. If the network has it already, the result takes its lengths."""
    padding: Literal["same", "valid"] = "same"
    window_left: int | None = None
    window_right: int | None = None
    stride: int = 1

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        at_least(1, stride=self.stride)
        dim, taps = (
            axis_of(ctx, x, self.in_spatial_dim, "in_spatial_dim"),
            axis_of(ctx, x, self.window_dim, "window_dim"),
        )
        left = frames_left(int(taps), self.window_left, self.window_right) if self.padding == "same" else 0
        tail = int(taps) - self.stride if self.padding == "valid" else 0
        out = framing.spread(x.extent(dim), self.stride, tail)
        tag = self.out_spatial_dim
        if tag is not None:
            with contextlib.suppress(UserError):  # a new tag names the lengths that the windows cover
                (out,) = extents_of(ctx, [tag])
        y = framing.overlap_add(x, dim, taps, self.stride, left, out, mean=self.mode != "sum")
        return ragged.named(ops.transpose(y, (out.dim, *y.data.without(out.dim).dims)), out.dim, tag)
