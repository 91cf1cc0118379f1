"""The transposed convolution, which upsamples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from returnn_tf.graph import ops
from returnn_tf.graph.ops import framing, ragged
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Init, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .activations import activate
from .axes import Permutation
from .convolution import Ints, channels_last, given_filter, spatial_dims, taps_of
from .operands import at_least, floats, per_axis


@layer("transposed_conv")
class TransposedConv(Layer):
    """Each frame adds a whole filter to the result, and successive frames lie `strides` apart.

    Example: {"class": "transposed_conv", "from": "data", "n_out": 4, "filter_size": [3], "strides": [2]}
    """

    filter_size: Sequence[int | Dim]
    strides: Ints | None = None
    """By default the filter size."""
    padding: Literal["same", "valid", "SAME", "VALID"] = "same"
    """With "same" the length is T * stride. "valid" keeps all that the filters cover."""
    remove_padding: Ints = 0
    """Drops that many frames at each end."""
    output_padding: int | Sequence[int | None] | None = None
    """Makes the length (T - 1) * stride + size + output_padding, and with "same" 2 * (size // 2) less."""
    with_bias: bool = True
    activation: str | None = None
    forward_weights_init: Init = "glorot_uniform"
    bias_init: Init = 0.0
    in_spatial_dims: Sequence[Axis] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    filter: Value | None = None
    """A layer to use in place of the parameter."""
    filter_perm: Permutation | None = None
    """Reorders the axes of `filter`, as `transpose` does, to [window axes, outputs, inputs]."""
    bias: Value | None = None
    use_time_mask: bool = False
    """Has no effect, as padding is never seen."""

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, out, taps = channels_last(floats(ctx.input)), ctx.out_dim(), taps_of(ctx, self.filter_size)
        dims = spatial_dims(ctx, x, self.in_spatial_dims, len(taps))
        channels = ctx.dim("in", int(x.feature), "feature")
        y = ops.dot(ops.rename(x, {x.feature: channels}), self._weights(ctx, taps, out, channels), [channels])
        y = ops.view(y, x.data.renamed({x.feature: out}).including(y.dims))
        for i, (dim, tap) in enumerate(zip(dims, taps, strict=True)):
            y = self._spread(y, dim, tap, i)
        if self.bias is not None:
            y = ops.elementwise("add", *ctx.align([y, self.bias]))
        elif self.with_bias:
            y = y + ctx.parameter("bias", [out], self.bias_init)
        return activate(ctx, y, self.activation)

    def _spread(self, y: Value, dim: Dim, tap: Dim, i: int) -> Value:
        stride, removed, extra, tag = (
            per_axis(getattr(self, option), len(self.filter_size), option)[i]
            for option in ("strides", "remove_padding", "output_padding", "out_spatial_dims")
        )
        size, same = int(tap), self.padding.lower() == "same"
        stride = size if stride is None else stride
        at_least(1, filter_size=size, strides=stride)
        at_least(0, remove_padding=removed, output_padding=extra)
        overhang = size - stride
        tail = 0 if same else max(overhang, 0)  # how much longer than T * stride the result is
        if extra is not None:
            tail = overhang + extra - (size // 2 * 2 if same else 0)
        extent = framing.spread(y.extent(dim), stride, tail - 2 * removed)
        y = framing.overlap_add(y, dim, tap, stride, max(overhang - tail, 0) // 2 + removed, extent)
        return ragged.named(y, extent.dim, tag)

    def _weights(self, ctx: Context, taps: Sequence[Dim], out: Dim, channels: Dim) -> Value:
        if (given := given_filter(ctx, self.filter, self.filter_perm, [*taps, out, channels])) is not None:
            return given
        # A filter along one axis is stored as an image of width 1.
        width = [ctx.dim("width", 1)] if len(taps) == 1 else []
        weights = ctx.parameter("W_native_transposed_conv", [*taps, *width, out, channels], self.forward_weights_init)
        return ops.squeeze(weights, *width) if width else weights
