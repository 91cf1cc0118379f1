"""Layers that turn frames or chunks into the rows of a new batch, and back."""

from __future__ import annotations

from dataclasses import dataclass, replace

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops import framing, packing, ragged
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axes, Axis, Dim

from .operands import at_least, axes_of, axis_of, batch_major, matched, own_axis


def _rows(x: Value) -> Dim:
    """The batch axis, be it the original one or one of packed rows."""
    for dim in x.dims:
        if dim.kind == "batch":
            return dim
    raise UserError(f"This needs a batch axis, but its input is {x.data}.")


@layer("flatten_batch")
class FlattenBatch(Layer):
    """Makes each real frame a row of a new batch, without the padding: [B, T, F] -> [B*T, F].

    Example: {
        "frames": {"class": "flatten_batch", "from": "data"},
        "output": {"class": "unflatten_batch", "from": "frames"},
    }
    """

    axis: Axis = "T"
    batch_major: bool = True
    """The rows go sequence by sequence. Otherwise all first frames come first."""

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        dims = [_rows(x), own_axis(ctx, x, self.axis)]
        return batch_major(packing.merged(x, dims if self.batch_major else dims[::-1])[0])


@layer("unflatten_batch")
class UnflattenBatch(Layer):
    """Undoes `flatten_batch`, or a `merge_dims` that took in the batch axis.

    Example: {
        "frames": {"class": "flatten_batch", "from": "data"},
        "output": {"class": "unflatten_batch", "from": "frames"},
    }
    """

    def build(self, ctx: Context) -> Value:
        return batch_major(packing.unpack(ctx.input, _rows(ctx.input)))


@layer("split_batch_time")
class SplitBatchTime(Layer):
    """Undoes a `merge_dims` of the batch and time axes.

    Example: {
        "frames": {"class": "merge_dims", "from": "data", "axes": ["B", "T"]},
        "output": {"class": "split_batch_time", "from": "frames", "base": "data"},
    }
    """

    base: Value
    """A layer with the time axis that was merged."""

    def build(self, ctx: Context) -> Value:
        time = axis_of(ctx, self.base, "T", "base")
        y = matched(ctx, batch_major(packing.unpack(ctx.input, _rows(ctx.input))), self.base)
        if time not in y.dims:
            raise UserError(f"The time axis of this layer, {time}, was not merged into the input.", option="base")
        return ops.view(y, replace(y.data, time=time))


@layer("boolean_mask")
class BooleanMask(Layer):
    """Lines up the entries for which `mask` holds, along one new axis.

    Example: {
        "wanted": {"class": "compare", "from": "data:classes", "value": 2},
        "output": {"class": "boolean_mask", "from": "data", "mask": "wanted", "dims": ["T"]},
    }
    """

    mask: Value
    dims: Axes
    """The axes to choose from. With the batch among them, the entries of all sequences form one axis."""

    inputs = "separate"

    def build(self, ctx: Context) -> Value:
        x = ctx.join(ctx.sources)
        dims = axes_of(ctx, x, self.dims, "dims")
        if self.mask.dtype != "bool" or not dims:
            raise UserError(f"This needs a bool mask and at least one axis, but has {self.mask.data} and {list(dims)}.")
        return packing.pack(x, dims, ctx.shared.out_dim or ctx.dim("chosen"), matched(ctx, self.mask, x))


@dataclass(frozen=True, eq=False, kw_only=True)
class _Chunks(Extent):
    """The axis that counts a sequence's chunks."""

    whole: Extent
    taps: Dim
    step: int


@layer("time_chunking")
class TimeChunking(Layer):
    """Cuts each sequence into chunks, which become the sequences of a new batch. The last one may be shorter.

    Example: {
        "chunks": {"class": "time_chunking", "from": "data", "chunk_size": 4, "chunk_step": 2},
        "output": {"class": "time_unchunking", "from": "chunks", "chunking_layer": "chunks"},
    }
    """

    chunk_size: int
    chunk_step: int
    axis: Axis = "T"

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, size, step = ctx.input, self.chunk_size, self.chunk_step
        at_least(1, chunk_size=size, chunk_step=step)
        whole, taps = x.extent(own_axis(ctx, x, self.axis)), ctx.dim("taps", size)

        def count(n: Value) -> Value:
            return ops.minimum(ops.maximum(n - size + step - 1, 0) // step + 1, (n + step - 1) // step)

        counted = whole.derive(ctx.dim("chunks"), count)
        chunks = _Chunks(counted.dim, counted.size, counted.lengths, whole=whole, taps=taps, step=step)
        time = ragged.with_lengths(ctx.dim("chunk"), ops.minimum(whole.counts - chunks.positions * step, size))
        y = ops.shift(framing.frames_along(x, whole.dim, chunks, taps, step, 0), taps, time, 0)
        y, rows = packing.merged(ops.view(y, replace(y.data, time=time.dim)), [_rows(x), chunks.dim])
        inner = axis_of(ctx, y, "T")
        y = ops.transpose(y, (inner, rows, *y.data.without(inner, rows).dims))
        return ragged.named(y, inner, ctx.shared.out_dim)


@layer("time_unchunking")
class TimeUnchunking(Layer):
    """Undoes `time_chunking`. Where chunks overlap, it takes their mean.

    Example: {
        "chunks": {"class": "time_chunking", "from": "data", "chunk_size": 4, "chunk_step": 2},
        "output": {"class": "time_unchunking", "from": "chunks", "chunking_layer": "chunks"},
    }
    """

    chunking_layer: Value

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x, rows = ctx.input, self.chunking_layer.extent(_rows(self.chunking_layer))
        chunks = rows.parts[-1] if isinstance(rows, packing.Packed) else None
        if not isinstance(chunks, _Chunks) or rows.dim not in x.dims:
            raise UserError(
                "This must name the time_chunking layer that the input comes from.", option="chunking_layer"
            )
        y = packing.unpack(ops.shift(x, axis_of(ctx, x, "T", "from"), chunks.taps, 0), rows.dim)
        y = framing.overlap_add(y, chunks.dim, chunks.taps, chunks.step, 0, chunks.whole, mean=True)
        time = chunks.whole.dim
        return ops.view(y, replace(y.data, time=time).with_dims((time, *y.data.without(time).dims)))
