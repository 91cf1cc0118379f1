"""Edit distances of a hypothesis while it grows, for optimal completion distillation."""

from __future__ import annotations

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops.alignments import time_of
from returnn_tf.graph.value import Extent, Value
from returnn_tf.network import Context, Layer, layer

_FAR = 2**30


def _target(ctx: Context) -> Value:
    if len(ctx.targets) != 1 or ctx.targets[0].data.sparse is None:
        raise UserError("This needs one target, of labels.", option="target")
    return ctx.targets[0]


def _prefixes(target: Value) -> Extent:
    """The axis of the target's prefixes, from the empty one to the whole."""
    time = time_of(target)
    return target.extent(time).derive(time + 1, lambda n: n + 1)


def _distances(x: Value, prefixes: Extent) -> Value:
    return ops.view(x, x.data.with_dtype("int32").with_dims(sorted(x.dims, key=lambda dim: dim == prefixes.dim)))


@layer("edit_distance_table")
class EditDistanceTable(Layer):
    """In a loop: the edit distance from the labels so far to each prefix of the `target`: [B] -> [B, length + 1].

    Example: {"class": "rec", "from": "data:classes", "unit": {
                 "output": {"class": "edit_distance_table", "from": "data:source", "target": "labels"}}}
    """

    blank_idx: int | None = None
    """A label that leaves the distances as they are."""

    inputs = "separate"
    recurrent = True
    unsupported = ("axis", "debug")

    def build(self, ctx: Context) -> Value:
        label, target, first = ctx.join(ctx.sources), _target(ctx), self.guess(ctx)
        if ctx.step is None or label.data.own_axes or "int" not in label.dtype:
            raise UserError(f"This belongs in a rec unit, and takes one label in each step. Its input is {label.data}.")
        prefixes, old = _prefixes(target), ctx.state("row", first)
        ends = ops.shift(target, time_of(target), prefixes, -1)
        differs = ops.cast(ops.elementwise("not_equal", ends, label), "int32")
        row = ops.minimum(old + 1, ops.shift(old, prefixes.dim, prefixes, -1, outside=_FAR) + differs)
        # Each label of the target that is skipped costs 1.
        start = prefixes.dim.copy("start")
        skipped = prefixes.positions - ops.rename(prefixes.positions, {prefixes.dim: start})
        row = ops.reduce(
            ops.where(skipped >= 0, ops.rename(row, {prefixes.dim: start}) + skipped, _FAR), "min", [start]
        )
        if self.blank_idx is not None:
            row = ops.where(ops.elementwise("equal", label, self.blank_idx), old, row)
        row = _distances(row, prefixes)
        ctx.update("row", row)
        ctx.initial = lambda: first
        return row

    def guess(self, ctx: Context) -> Value:
        prefixes = _prefixes(_target(ctx))
        return _distances(ops.broadcast(prefixes.positions, [ctx.batch]), prefixes)


@layer("optimal_completions")
class OptimalCompletions(Layer):
    """For each label that may come next: the fewest edits with which the `target` can then still be reached.

    Its input is an `edit_distance_table`, usually that of the step before. The result is [B, labels], of int32.

    Example: {"class": "rec", "from": "data:classes", "unit": {
                 "table": {"class": "edit_distance_table", "from": "data:source", "target": "labels"},
                 "output": {"class": "optimal_completions", "from": "prev:table", "target": "labels"}}}
    """

    inputs = "separate"
    recurrent = True
    unsupported = ("blank_idx", "debug")

    def build(self, ctx: Context) -> Value:
        row, target = ctx.join(ctx.sources), _target(ctx)
        time, prefixes, labels = time_of(target), _prefixes(target).dim, ctx.out_dim(target.data.sparse)
        if prefixes not in row.dims:
            raise UserError(f"The input {row.data} is no edit_distance_table for this target.", option="from")
        # The best labels are those that follow a nearest prefix. Any other costs one more edit.
        fewest = ops.reduce(row, "min", [prefixes])
        nearest = ops.elementwise("equal", row, fewest)
        follows = ops.elementwise("equal", target, ops.positions(labels))
        best = ops.reduce(follows & ops.shift(nearest, prefixes, target.extent(time), 0), "any", [time])
        costs = ops.cast(~best, "int32") + fewest
        return ops.view(costs, costs.data.with_feature(labels))

    def guess(self, ctx: Context) -> Value:
        return ops.fill(0, [ctx.batch, ctx.out_dim(_target(ctx).data.sparse)], "int32")
