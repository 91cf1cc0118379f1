"""Layers that read no tensor's elements: constants, sizes, and the state of training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Built, Context, Layer, layer, shapes
from returnn_tf.network.tasks import Task
from returnn_tf.tensor import Axis, Dim
from returnn_tf.tensor.description import check_dtype

from .operands import axis_of


@layer("constant")
class Constant(Layer):
    """A number or an array.

    Example: {"class": "constant", "value": [1.0, 2.0], "with_batch_dim": True}
    """

    value: bool | float | np.ndarray | Sequence[Any] = 0.0
    shape: Sequence[int | Dim] | None = None
    """By default that of the value. The value is repeated along axes before its own."""
    dtype: str | None = None
    """By default that of the array, and for plain numbers float32, int32 or bool."""
    with_batch_dim: bool = False
    sparse_dim: Dim | None = None
    feature_dim: Dim | None = None
    shape_deps: Sequence[Value] = ()
    """Layers that have the dynamic axes of `shape`."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        array = self._array()
        with blame(option="shape"):
            extents = shapes.extents_of(ctx, array.shape if self.shape is None else self.shape, self.shape_deps)
        own = [extent.dim for extent in extents[len(extents) - array.ndim :]]
        if array.shape != tuple(dim.size for dim in own):
            raise UserError(f"The value has the shape {array.shape}, so shape must end in those sizes.", option="shape")
        if self.with_batch_dim and ctx.batch not in extents:
            extents.insert(0, ctx.batch)
        dtype = self.dtype or getattr(self.value, "dtype", None)
        x = ops.broadcast(ops.constant(array, own, None if dtype is None else check_dtype(dtype)), extents)
        return shapes.with_roles(ops.transpose(x, [e.dim for e in extents]), self.sparse_dim, self.feature_dim)

    def _array(self) -> np.ndarray:
        try:
            array = np.asarray(self.value)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biufc":
            raise UserError(f"{self.value!r:.60} is neither a number nor a regular array of them.", option="value")
        return array


@layer("length")
class Length(Layer):
    """The length of an axis: for each sequence if it is dynamic, or else one number.

    Example: {"class": "length", "from": "data"}
    """

    axis: Axis = "T"
    add_time_axis: bool = False
    """Gives the result a time axis of size 1."""
    dtype: str = "int32"
    sparse: bool = False
    """With `add_time_axis`, marks the result as labels."""

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        y = ops.cast(x.extent(axis_of(ctx, x, self.axis)).counts, check_dtype(self.dtype))
        if not self.add_time_axis:
            return y
        y = shapes.with_roles(y, ctx.dim("classes", None, "feature") if self.sparse else None, None)
        y = ops.broadcast(y, [time := ctx.dim("time", 1)])
        return ops.view(y, replace(y.data, time=time, feature=None))

    def guess(self, ctx: Context) -> Value | None:
        return ops.fill(0, [ctx.batch], check_dtype(self.dtype))


@layer("train_flag")
class TrainFlag(Layer):
    """True in training, and false in all else, dev passes included. It is known when the network is built.

    Example: {"class": "train_flag"}
    """

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        return ops.constant(ctx.mode.train)


@layer("global_train_step")
class GlobalTrainStep(Layer):
    """The number of batches that the model was trained on before this one, as int64.

    Example: {"class": "global_train_step"}
    """

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        return ctx.global_step


@layer("source")
class Source(Layer):
    """A stream, as "data:KEY" names it.

    Example: {"class": "source", "data_key": "classes"}
    """

    data_key: str | None = None
    """By default the input."""

    inputs = "none"

    def build(self, ctx: Context) -> Task[Value | None]:
        with blame(option="data_key"):
            stream: Built | None = yield ctx.scope.data(self.data_key)
        return ctx.pass_on(stream)
