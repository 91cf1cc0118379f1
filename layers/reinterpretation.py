"""The layer that changes what is known of a tensor, and none of its values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.ops import ragged
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .operands import axis_of, batch_major

_ROLES = {"t": "time", "time": "time", "f": "feature", "feature": "feature"}


@layer("reinterpret_data")
class ReinterpretData(Layer):
    """Gives a tensor other axis roles, Dim tags, lengths or classes.

    Example: {"class": "reinterpret_data", "from": "data:classes", "increase_sparse_dim": 1}
    """

    size_base: Value | None = None
    """A layer whose dynamic axes to take. A sequence that is longer is cut, and a shorter one filled with zeros."""
    set_axes: Mapping[str, Axis | None] | None = None
    """Which axis is "T", and which "F"."""
    switch_axes: str | Sequence[str] | None = None
    """"TF" exchanges those two roles."""
    set_dim_tags: Mapping[Axis, Dim] | Sequence[tuple[Axis, Dim]] | None = None
    enforce_batch_major: bool = False
    enforce_time_major: bool = False
    set_sparse: bool | None = None
    """Whether the values are labels."""
    set_sparse_dim: int | Dim | None = None
    """The number of classes."""
    increase_sparse_dim: int | None = None

    follows_sources = True
    unsupported = ("batch_dim_base",)

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        if self.enforce_batch_major and self.enforce_time_major:
            raise UserError("Set only one of enforce_batch_major and enforce_time_major.")
        if self.enforce_batch_major:
            x = batch_major(x)
        elif self.enforce_time_major:
            x = ops.time_major(x)
        tags = self.set_dim_tags.items() if isinstance(self.set_dim_tags, Mapping) else self.set_dim_tags or ()
        names = {axis_of(ctx, x, axis, "set_dim_tags"): tag for axis, tag in tags}
        x = self._with_roles(ctx, x)
        with blame(option="set_dim_tags"):
            x = ops.rename(x, {dim: tag for dim, tag in names.items() if dim.dynamic or not tag.dynamic})
            for dim in [dim for dim, tag in names.items() if tag.dynamic and not dim.dynamic]:
                x = ragged.named(x, dim, names[dim])
        return self._with_classes(ctx, x if self.size_base is None else _sized_like(x, self.size_base))

    def _with_roles(self, ctx: Context, x: Value) -> Value:
        roles = {"time": x.data.time, "feature": x.data.feature}
        if self.switch_axes is not None:
            if sorted(_ROLES.get(key.lower(), "") for key in self.switch_axes) != ["feature", "time"]:
                raise UserError(f'Only "T" and "F" can be switched, not {self.switch_axes!r}.', option="switch_axes")
            roles = {"time": x.data.feature, "feature": x.data.time}
        for key, axis in (self.set_axes or {}).items():
            dim = None if axis is None else axis_of(ctx, x, axis, "set_axes")
            is_batch = dim is not None and dim.is_batch
            if key.lower() in _ROLES and not is_batch:
                roles[_ROLES[key.lower()]] = dim
            elif not (key.lower() in ("b", "batch") and is_batch):
                message = f'Only "T" and "F" can be set, to axes other than the batch, but this has {key!r}: {axis!r}.'
                raise UserError(message, option="set_axes")
        time, feature = roles["time"], roles["feature"]
        if time is not None and time == feature:
            time, feature = (time, None) if time != x.data.time else (None, feature)
        return ops.view(x, replace(x.data, time=time, feature=feature))

    def _with_classes(self, ctx: Context, x: Value) -> Value:
        given, classes = self.set_sparse_dim, x.data.sparse
        if self.set_sparse is False:
            return ops.view(x, x.data.with_dtype(x.dtype))
        if not self.set_sparse and given is None and self.increase_sparse_dim is None:
            return x
        if classes is None and not self.set_sparse:
            raise UserError(f"The input {x.data} has no classes to change. Add set_sparse: True.")
        if x.data.is_float:
            raise UserError(f"Labels must be integers, but the input is {x.data}. Cast it to int32.")
        if given is not None:
            classes = given if isinstance(given, Dim) else ctx.dim("classes", given, "feature")
        classes = classes or ctx.declared_dim or ctx.dim("classes", None, "feature")
        return ops.view(x, x.data.with_dtype(x.dtype, classes + (self.increase_sparse_dim or 0)))


def _sized_like(x: Value, base: Value) -> Value:
    mine, theirs = ([dim for dim in y.data.own_axes if dim.dynamic] for y in (x, base))
    pairs = zip(mine, theirs, strict=True) if len(mine) == len(theirs) > 0 else [(x.data.time, base.data.time)]
    for dim, other in pairs:
        if dim is not None and other is not None and other not in x.dims:
            x = ops.shift(x, dim, base.extent(other), 0)
    return x
