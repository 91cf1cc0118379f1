"""Batch normalisation."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Change, Context, Init, Layer, layer
from returnn_tf.tensor import Dim

from .operands import floats


@layer("batch_norm")
class BatchNorm(Layer):
    """Normalises each feature: in training by the batch's real frames, and otherwise by stored running statistics.

    Forward and search store nothing. Where they use the input's statistics, each sequence has its own.

    Example: {"class": "batch_norm", "from": "data", "masked_time": True}
    """

    momentum: float | None = None
    """The weight of a batch in the stored statistics: 0.99, and from behavior_version 12 on 0.1."""
    epsilon: float = 1e-3
    update_sample_only_in_training: bool | None = None
    """Without this, the stored statistics also follow the input outside training. On from behavior_version 12."""
    delay_sample_update: bool | None = None
    """Uses the stored statistics as they were before this batch. On from behavior_version 12."""
    use_sample: float = 0.0
    """The share of the stored statistics in those that training uses."""
    force_sample: bool = False
    """Keeps to that share outside training too."""
    use_shift: bool = True
    """Adds the learned bias beta."""
    use_std: bool = True
    """Multiplies by the learned scale gamma."""
    gamma_init: Init = 1.0
    beta_init: Init = 0.0
    param_version: Literal[0, 1, 2] | None = None
    """How the parameters are named and shaped: 0, and from behavior_version 12 on 2."""
    masked_time: bool | None = None
    """Padding never counts. False only makes the stored variance unbiased, if the other options are as they are by
    default in behavior_version 12."""
    extra_deps: Sequence[Value] = ()
    """Has no effect."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        return self._with_defaults(ctx)._normalize(ctx, floats(ctx.input))

    def _with_defaults(self, ctx: Context) -> BatchNorm:
        new = ctx.follows(Change.BATCH_NORM_HAS_NEW_DEFAULTS)
        if self.masked_time is None:
            ctx.refuse_since(
                Change.BATCH_NORM_HAS_NEW_DEFAULTS, "batch norm needs masked_time. True is the old default."
            )
        for option, share in (("momentum", self.momentum), ("use_sample", self.use_sample)):
            if not 0 <= (share or 0) <= 1:
                raise UserError(f"This must lie between 0 and 1, but is {share}.", option=option)
        defaults: dict = {
            "momentum": 0.1 if new else 0.99,
            "update_sample_only_in_training": new,
            "delay_sample_update": new,
            "param_version": 2 if new else 0,
            "masked_time": True,
        }
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})

    def _normalize(self, ctx: Context, x: Value) -> Value:
        mode = ctx.mode
        whole_batch = mode.train or (mode.score and not mode.search)
        dims = [dim for dim in (x.dims if whole_batch else x.data.own_axes) if dim != x.feature]
        mean, variance = ops.moments(x, dims)
        mean = self._blend(ctx, x, "mean", mean, mean, stores=whole_batch)
        variance = self._blend(ctx, x, "variance", variance, self._to_store(x, dims, variance), stores=whole_batch)
        scale = ops.elementwise("rsqrt", variance + self.epsilon)
        if self.use_std:
            scale = scale * self._parameter(ctx, x, "gamma", self.gamma_init)
        y = (x - mean) * scale
        return y + self._parameter(ctx, x, "beta", self.beta_init) if self.use_shift else y

    def _to_store(self, x: Value, dims: Sequence[Dim], variance: Value) -> Value:
        """RETURNN stores the unbiased variance where it can use TensorFlow's fused op."""
        plain = self.use_shift and self.use_std and not (self.use_sample or self.force_sample or self.masked_time)
        if not (plain and self.param_version == 2):
            return variance
        count = ops.cast(ops.count(x, dims), x.dtype)
        return variance * count / ops.maximum(count - 1, 1)

    def _blend(self, ctx: Context, x: Value, name: str, found: Value, to_store: Value, *, stores: bool) -> Value:
        """The statistic to normalise by. On the way, the stored one follows that of the input."""
        stored = self._parameter(ctx, x, name, float(name == "variance"), trainable=False)
        if ctx.mode.train or not self.update_sample_only_in_training:
            moved = ops.stop_gradient(stored + (to_store - stored) * (self.momentum or 0))
            if stores:
                ctx.assign(self._name(ctx, name), moved)
            stored = stored if self.delay_sample_update else moved
        share = self.use_sample if ctx.mode.train or self.force_sample else 1
        return found if share == 0 else stored if share == 1 else found * (1 - share) + stored * share

    def _name(self, ctx: Context, name: str) -> str:
        return "batch_norm/" + (f"{ctx.name}_{ctx.name}_output_", "", "v2_")[self.param_version or 0] + name

    def _parameter(self, ctx: Context, x: Value, name: str, init: Init, *, trainable: bool = True) -> Value:
        """One number for each feature. Before version 2 it is stored with all the axes of the input, at size 1."""
        axes = [x.feature] if self.param_version == 2 else x.data.axes
        dims = [dim if dim == x.feature else ctx.dim(f"batch_norm{i}", 1) for i, dim in enumerate(axes)]
        value = ctx.parameter(self._name(ctx, name), dims, init, trainable=trainable, dtype=x.dtype)
        return ops.squeeze_ones(value, but=[x.feature])
