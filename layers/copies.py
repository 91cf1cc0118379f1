"""Layers that pass their input on, perhaps in another type or with parts of it blanked."""

from __future__ import annotations

import math
from collections.abc import Sequence

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axis
from returnn_tf.tensor.description import check_dtype

from .attention import within
from .operands import axis_of


@layer("copy", "dropout")
class Copy(Layer):
    """Its sources, concatenated along their features. With the option `dropout`, it is the dropout layer.

    Example: {"class": "copy", "from": ["data", "data"], "dropout": 0.1}
    """

    extra_deps: Sequence[Value] = ()
    """Layers that are built too. They change no value."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        if len(ctx.source_layers) == 1:
            ctx.last_state.update(ctx.source_layers[0].last_state)
        return ctx.input


@layer("identity")
class Identity(Layer):
    """Its one source.

    Example: {"class": "identity", "from": "data"}
    """

    control_dependencies: Sequence[Value] | None = None
    """Layers that are built too, such as a `variable_assign`. They change no value."""

    inputs = "separate"
    follows_sources = True

    def build(self, ctx: Context) -> Value:
        if len(ctx.sources) != 1:
            raise UserError(f"This takes one source, not {len(ctx.sources)}. A copy layer joins them.", option="from")
        return ctx.sources[0]


@layer("cast")
class Cast(Layer):
    """Converts to another type. Floats become integers by rounding toward zero.

    Example: {"class": "cast", "from": "data", "dtype": "int32"}
    """

    dtype: str
    extra_deps: Sequence[Value] = ()
    """Layers that are built too. They change no value."""

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        return self._cast(ctx.input)

    def guess(self, ctx: Context) -> Value | None:
        like = super().guess(ctx)
        return None if like is None else self._cast(like)

    def _cast(self, x: Value) -> Value:
        with blame(option="dtype"):
            return ops.cast(x, check_dtype(self.dtype))


@layer("one_hot")
class OneHot(Layer):
    """Labels as dense features: 1 for the label's class, and 0 for all others. RETURNN has no such layer.

    Integers that are not labels need `n_out`.

    Example: {"class": "one_hot", "from": "data:classes"}
    """

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        if "int" not in x.dtype:
            raise UserError(f"This needs labels or integers, but its input is {x.data}.")
        classes = ctx.out_dim(x.data.sparse)
        classes = classes.copy("one_hot") if classes in x.dims else classes
        y = ops.cast(ops.elementwise("equal", x, ops.positions(classes)), "float32")
        return ops.view(y, y.data.with_dims((*x.dims, classes)).with_feature(classes))


@layer("seq_len_mask")
class SeqLenMask(Layer):
    """Puts `mask_value` in the frames before `start`, outside the window, or past the end of `seq_len_source`.

    Example: {"class": "seq_len_mask", "from": "data", "mask_value": 0.0, "window_start": 1, "window_size": 2}
    """

    mask_value: bool | float
    axis: Axis = "T"
    seq_len_source: Value | None = None
    """A layer whose sequences tell how many frames to keep."""
    start: Value | None = None
    window_start: Value | int | None = None
    window_size: Value | int | None = None

    follows_sources = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dim = axis_of(ctx, x, self.axis)
        limits = [within(x, dim, self.start, self.window_start, self.window_size)]
        if (source := self.seq_len_source) is not None:
            time = source.extent(axis_of(ctx, source, "T", "seq_len_source"))
            limits.append(ops.positions(x.extent(dim)) < time.counts)
        kept = ops.all_of(limits)
        if kept is None:
            return x
        y = ops.where(kept, x, self.mask_value)
        return y if math.isfinite(self.mask_value) else ops.mask(y, 0)
