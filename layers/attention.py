"""Attention over a sequence, in parts."""

from __future__ import annotations

from collections.abc import Collection

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .operands import axis_of


def within(
    x: Value, dim: Dim, start: Value | None, window_start: Value | int | None, size: Value | int | None
) -> Value | None:
    """Which positions of `dim` lie from `start` on, and in the window. None if all do."""
    if (window_start is None) != (size is None):
        raise UserError("window_start and window_size go together.")
    at = ops.positions(x.extent(dim))
    limits = [] if start is None else [at >= _scalar(start)]
    if window_start is not None and size is not None:
        first = _scalar(window_start)
        limits += [at >= first, at < first + _scalar(size)]
    return ops.all_of(limits)


def _scalar(x: Value | int) -> Value:
    """One position for each sequence, as old configs keep them: perhaps with axes of size 1, or as floats."""
    return ops.cast(ops.squeeze_ones(x), "int32") if isinstance(x, Value) else ops.constant(x)


@layer("softmax_over_spatial")
class SoftmaxOverSpatial(Layer):
    """A softmax over the real frames of an axis, which becomes the last: [B, T, F] -> [B, F, T].

    Example: {"class": "softmax_over_spatial", "from": "data"}
    """

    axis: Axis | None = None
    """By default the time axis."""
    energy_factor: float | None = None
    start: Value | None = None
    """Frames before this one get no weight."""
    window_start: Value | int | None = None
    """Only frames from here on, `window_size` of them, get weight."""
    window_size: Value | int | None = None
    log_space: bool = False
    use_time_mask: bool | None = None
    """Has no effect: padding never gets weight."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = axis_of(ctx, x, "T" if self.axis is None else self.axis)
        energy = x * self.energy_factor if self.energy_factor else x
        among = within(x, dim, self.start, self.window_start, self.window_size)
        weights = ops.softmax(energy, dim, log=self.log_space, among=among)
        return ops.transpose(weights, (*(other for other in weights.dims if other != dim), dim))

    def guess(self, ctx: Context) -> Value | None:
        return ctx.sources[0] if len(ctx.sources) == 1 else None


@layer("generic_attention")
class GenericAttention(Layer):
    """The sum over time of `base`, weighted by `weights`. An axis that both have, such as heads, is matched up.

    Example: {"energy": {"class": "linear", "from": "data", "n_out": 1},
              "weights": {"class": "softmax_over_spatial", "from": "energy"},
              "output": {"class": "generic_attention", "weights": "weights", "base": "data"}}
    """

    weights: Value
    base: Value
    auto_squeeze: bool = True
    """Removes the axes of size 1 that only the weights have."""

    recurrent = True

    def unread(self, ctx: Context) -> Collection[str]:
        return ["from"]  # it has no input, so dropout has nothing to work on

    def build(self, ctx: Context) -> Value:
        weights, base = self.weights, self.base
        with blame(option="base"):
            time = self._time(ctx)
        if time not in weights.dims:
            own = next((dim for dim in reversed(weights.data.own_axes) if dim.size == time.size), None)
            if own is None:
                raise UserError(f"The weights {weights.data} have no axis for the time of the base {base.data}.")
            weights = ops.match_dim(weights, own, base.extent(time), f"In {ctx.path!r}, the weights and the base")
        weights, base = ctx.align([weights, base], apart=[base.feature] if base.data.feature else [])
        if self.auto_squeeze:
            weights = ops.squeeze_ones(weights, but=base.dims)
        context = ops.dot(weights, base, [time])
        return ops.view(context, context.data.with_feature(base.data.feature).with_dims(context.dims))

    def guess(self, ctx: Context) -> Value | None:
        return _without_time(self.base)

    def _time(self, ctx: Context) -> Dim:
        """The axis that the softmax was over: the last of the weights, if the base has it too."""
        shared = [dim for dim in self.weights.data.own_axes if dim in self.base.dims and dim.dynamic]
        return shared[-1] if shared else ctx.axis(self.base, "T")


@layer("dot_attention")
class DotAttention(Layer):
    """Attention whose energy is the product of the input, as the query, with each key.

    Example: {"class": "rec", "from": "data", "unit": {
                 "output": {"class": "dot_attention", "from": "data:source",
                            "base": "base:data", "base_ctx": "base:data"}}}
    """

    base: Value
    """The values."""
    base_ctx: Value
    """The keys."""
    energy_factor: float | None = None

    recurrent = True

    def build(self, ctx: Context) -> Value:
        keys, time = self.base_ctx, ctx.axis(self.base, "T")
        keys = ops.match_dim(keys, ctx.axis(keys, "T"), self.base.extent(time), f"In {ctx.path!r}, base_ctx and base")
        query = ctx.input
        if query.feature.size != keys.feature.size:
            raise UserError(f"The query {query.data} and the keys {keys.data} must have equally many features.")
        past = time.copy("keys") if time in query.dims else time
        keys, values = (ops.rename(x, {time: past}) for x in (keys, self.base))
        energy = self.energy(ctx, ops.rename(query, {query.feature: keys.feature}), keys)
        weights = ops.softmax(energy * self.energy_factor if self.energy_factor else energy, past)
        return ops.dot(weights, values, [past])

    def energy(self, ctx: Context, query: Value, keys: Value) -> Value:
        return ops.dot(query, keys, [keys.feature])

    def guess(self, ctx: Context) -> Value | None:
        return _without_time(self.base)


@layer("concat_attention")
class ConcatAttention(DotAttention):
    """Attention whose energy is tanh(key + query) @ v.

    Example: {"class": "rec", "from": "data", "unit": {
                 "output": {"class": "concat_attention", "from": "data:source",
                            "base": "base:data", "base_ctx": "base:data"}}}
    """

    def energy(self, ctx: Context, query: Value, keys: Value) -> Value:
        v = ctx.parameter("v", [keys.feature], "glorot_uniform")
        return ops.dot(ops.elementwise("tanh", keys + query), v, [keys.feature])


def _without_time(base: Value | str) -> Value | None:
    return ops.reduce(base, "sum", [base.data.time]) if isinstance(base, Value) and base.data.time else None
