"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.matching import Matching
from returnn_tf.graph.value import Value
from returnn_tf.network import Change, Context, Init, Layer, layer
from returnn_tf.tensor import Axis, Data, Dim

from .activations import activate
from .axes import Permutation, permuted
from .operands import at_least, floats, own_axis, per_axis

Ints = int | Sequence[int]
Padding = Literal["same", "valid", "SAME", "VALID"] | Ints


def spatial_dims(ctx: Context, x: Value, named: Sequence[Axis] | None, rank: int) -> Sequence[Dim]:
    if named is not None:
        dims = [own_axis(ctx, x, axis, "in_spatial_dims") for axis in per_axis(named, rank, "in_spatial_dims")]
        if len(set(dims)) < rank or not rank:
            raise UserError(f"A window needs one or more different axes, not {dims}.", option="in_spatial_dims")
        return dims
    found = x.data.spatial
    if len(found) < rank or not rank:
        raise UserError(
            f"The window has {rank} axes, but the input {x.data} has {len(found)} besides batch and features."
        )
    if rank > 1:
        ctx.refuse_since(Change.SPATIAL_DIMS_ARE_EXPLICIT, "a window over several axes needs in_spatial_dims.")
    return found[len(found) - rank :]


def windows(
    dims: Sequence[Dim], sizes: Sequence[int | Dim], strides: Ints, dilations: Ints, padding: Padding
) -> list[ops.Window]:
    rank = len(dims)
    if rank > 3:
        raise UserError(f"A window has at most 3 axes, not {rank}.")
    paddings = per_axis(padding.lower() if isinstance(padding, str) else padding, rank, "padding")
    options = map(int, sizes), per_axis(strides, rank, "strides"), per_axis(dilations, rank, "dilation_rate"), paddings
    return list(map(ops.Window, dims, *options))


def named_as(ctx: Context, y: Value, x: Value, slid: Sequence[ops.Window], out_dims: Sequence[Dim] | None) -> Value:
    """Gives the result the Dim tags that the config has for it, or else RETURNN's names."""
    results = [window.result(x.extent(window.dim)).dim for window in slid]
    if out_dims is None:
        for i, dim in enumerate(results):
            if dim not in x.dims:
                ctx.scope.compilation.makers.setdefault(dim, f"{ctx.path}:conv:s{i}")
        return y
    with blame(option="out_spatial_dims"):
        return ops.rename(y, dict(zip(results, per_axis(out_dims, len(slid), "out_spatial_dims"), strict=True)))


def channels_last(x: Value) -> Value:
    return ops.transpose(x, sorted(x.dims, key=lambda dim: (not dim.is_batch, dim == x.data.feature)))


def taps_of(ctx: Context, sizes: Sequence[int | Dim]) -> list[Dim]:
    return [size if isinstance(size, Dim) else ctx.dim(f"tap{i}", size) for i, size in enumerate(sizes)]


def given_filter(ctx: Context, weights: Value | None, perm: Permutation | None, dims: Sequence[Dim]) -> Value | None:
    """A layer as a filter with these axes. Those of equal size that no Dim tag tells apart go by their order."""
    if weights is None:
        if perm is not None:
            raise UserError("There is no filter to reorder. Give one, or remove this.", option="filter_perm")
        return None
    if perm is not None:
        weights = permuted(ctx, weights, perm, "filter_perm")
    given = ops.rename(weights, Matching().pairs(Data.of(weights.dims), Data.of(dims)))
    if set(given.dims) != set(dims):
        raise UserError(f"The filter needs the axes {list(dims)}, but has {list(given.dims)}.", option="filter")
    return ops.transpose(given, dims)


@layer("conv")
class Conv(Layer):
    """Convolution over 1 to 3 axes: [B, T, ..., F] -> [B, T', ..., n_out].

    Example: {"class": "conv", "from": "data", "n_out": 4, "filter_size": (3,), "padding": "same", "strides": 2}
    """

    filter_size: Sequence[int | Dim]
    padding: Padding
    """With "same" the length is ceil(T / stride). An int adds that many frames at each end."""
    strides: Ints = 1
    dilation_rate: Ints = 1
    groups: int = 1
    mask_value: float = 0.0
    """What the filter sees past the ends of a sequence."""
    activation: str | None = None
    with_bias: bool | None = None
    """By default there is one from behavior_version 10 on."""
    forward_weights_init: Init = "glorot_uniform"
    bias_init: Init = 0.0
    in_spatial_dims: Sequence[Axis] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    input_expand_dims: int = 0
    """Adds that many spatial axes of size 1."""
    input_add_feature_dim: bool = False
    """Makes the features a spatial axis, with one channel."""
    input_split_feature_dim: int | None = None
    """Splits the features into a spatial axis and that many channels."""
    filter: Value | None = None
    """A layer to use in place of the parameter W."""
    filter_perm: Permutation | None = None
    """Reorders the axes of `filter`, as `transpose` does, to [window axes, inputs, outputs]."""
    bias: Value | None = None
    use_time_mask: bool = False
    """Has no effect, as padding is never seen. Nor have the next two."""
    auto_use_channel_first: bool | None = None
    pad_seq_len_to_power: float | None = None

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, out = self._image(ctx), ctx.out_dim()
        dims = spatial_dims(ctx, x, self.in_spatial_dims, len(self.filter_size))
        slid = windows(dims, self.filter_size, self.strides, self.dilation_rate, self.padding)
        if self.groups < 1 or int(x.feature) % self.groups or int(out) % self.groups:
            message = f"{int(x.feature)} inputs and {int(out)} outputs do not both split into {self.groups} groups."
            raise UserError(message, option="groups")
        y = ops.convolve(
            x, self._weights(ctx, x.feature // self.groups, out), slid, groups=self.groups, outside=self.mask_value
        )
        if self.bias is not None:
            y = ops.elementwise("add", *ctx.align([y, self.bias]))
        elif ctx.follows(Change.CONV_HAS_BIAS) if self.with_bias is None else self.with_bias:
            y = y + ctx.parameter("bias", [out], self.bias_init)
        return activate(ctx, named_as(ctx, y, x, slid, self.out_spatial_dims), self.activation)

    def _image(self, ctx: Context) -> Value:
        x = floats(ctx.input)
        at_least(1, input_split_feature_dim=self.input_split_feature_dim)
        for i in range(self.input_expand_dims):
            x = ops.broadcast(x, [ctx.dim(f"expanded{i}", 1)])
        if self.input_split_feature_dim:
            rows = ctx.dim("rows", int(x.feature) // self.input_split_feature_dim)
            x = ops.split(x, x.feature, [rows, ctx.dim("channels", self.input_split_feature_dim, "feature")])
        if self.input_add_feature_dim:
            channel = ctx.dim("channel", 1, "feature")
            x = ops.broadcast(x, [channel])
            x = ops.view(x, x.data.with_feature(channel))
        return channels_last(x)

    def _weights(self, ctx: Context, channels: Dim, out: Dim) -> Value:
        dims = [*taps_of(ctx, self.filter_size), channels.copy("in") if channels == out else channels, out]
        given = given_filter(ctx, self.filter, self.filter_perm, dims)
        return ctx.parameter("W", dims, self.forward_weights_init) if given is None else given


@layer("pool")
class Pool(Layer):
    """The maximum or mean of each window, over 1 to 3 axes.

    Example: {"class": "pool", "from": "data", "mode": "max", "pool_size": (2,), "padding": "same"}
    """

    mode: Literal["max", "avg", "mean"]
    pool_size: Sequence[int]
    padding: Padding = "valid"
    """As in `conv`."""
    strides: Ints | None = None
    """By default the pool size."""
    dilation_rate: Ints = 1
    mask_value: float | None = None
    """What a window sees past the ends of a sequence. By default -inf for "max" (a window without any frame gives the
    lowest float). A "same" mean leaves such frames out, and one with an int as padding sees zeros."""
    in_spatial_dims: Sequence[Axis] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    use_time_mask: bool = False
    """Has no effect, as padding is never seen. Nor has the next."""
    use_channel_first: bool | None = None

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = channels_last(ctx.input)
        dims = spatial_dims(ctx, x, self.in_spatial_dims, len(self.pool_size))
        strides = self.pool_size if self.strides is None else self.strides
        slid = windows(dims, self.pool_size, strides, self.dilation_rate, self.padding)
        y = ops.pool(x, "max" if self.mode == "max" else "avg", slid, outside=self.mask_value)
        return named_as(ctx, y, x, slid, self.out_spatial_dims)
