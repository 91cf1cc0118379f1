"""Makes the node for a piece of config code, after a rehearsal if nothing else tells what the code reads and gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from returnn_tf.compat.data import DataView
from returnn_tf.compat.layers import LayerView, own_view
from returnn_tf.compat.network import GLOBAL_STEP
from returnn_tf.compat.reading import Inputs, Performance, Rehearsal, Run, on_beam, visible
from returnn_tf.compat.tf1 import tf
from returnn_tf.compat.variables import variables_as_parameters
from returnn_tf.errors import UserError, user_code
from returnn_tf.graph import ops
from returnn_tf.graph.node import Node, apply
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.primitives.opaque import Argument, Opaque
from returnn_tf.graph.primitives.sources import SizeOf
from returnn_tf.graph.value import Beam, Extent, Value
from returnn_tf.tensor import Data, Dim

if TYPE_CHECKING:
    from returnn_tf.network.context import Context

_ALMOST_ZERO = 1e-10  # whose square is still a normal float32


@dataclass(frozen=True)
class OpaqueCall:
    """`code(self)` runs on real tensors whenever the graph is lowered. Padding is blank on both sides.

    It gives a tensor of the type `out`, or Data with its placeholder set.
    """

    ctx: Context
    code: Callable[[LayerView], Any]
    sources: Sequence[Value]
    out: Data
    beam: Beam | None = None  # the sources and the result have a row for each of its hypotheses

    def value(self, *, rehearse: bool) -> Value:
        inputs = Inputs(self.ctx, self.beam)
        for i, x in enumerate(_blanked([on_beam(self.beam, x) for x in self.sources])):
            inputs.add(("source", i), x)
        inputs.add(GLOBAL_STEP, self.ctx.global_step)
        out = visible(self.out)
        rehearse = rehearse or bool(_unknown_axes(out, inputs))
        return self._bound(inputs, self._rehearsed(inputs, out) if rehearse else out, rehearse)

    def _run(self, run: Run, out: Data) -> DataView:
        layer = own_view(run, [on_beam(self.beam, x) for x in self.sources])
        lengths = {dim: x for source in layer.sources[::-1] for dim, x in source.output.lengths.items()}
        layer.output = DataView.of(out, None, lengths)
        with variables_as_parameters(run):
            result = self.code(layer)
        if isinstance(result, DataView):
            layer.output, result = result, result.placeholder
        if result is None:
            raise UserError("The code gives None, and no tensor.")
        layer.output.placeholder = result
        return layer.output

    def _rehearsed(self, inputs: Inputs, out: Data) -> Data:
        run = Rehearsal(inputs)
        with run.graph.as_default(), user_code():
            result = self._run(run, out)
            shape = tf.convert_to_tensor(result.placeholder).shape
        found = type_of(result, run, out)
        sizes = dict(zip(found.dims, shape, strict=True)) if shape.rank == len(found.dims) else {}
        shrunk = [dim for dim in found.own_axes if dim in inputs.extents and sizes.get(dim) == 1]
        found = found.renamed({dim: self.ctx.dim(f"reduced {dim.name}", 1) for dim in shrunk})
        given = [found.own_axes[axis] for axis in result.size_placeholder or ()]
        if missing := [dim for dim in _unknown_axes(found, inputs) if dim not in given]:
            raise UserError(
                f"Nothing tells the lengths of the axis {missing[0]}: no source has it. "
                "Let the code put them in self.output.size_placeholder.",
                option="out_type",
            )
        return found

    def _bound(self, inputs: Inputs, out: Data, rehearsed: bool) -> Value:
        ctx, measured = self.ctx, _unknown_axes(out, inputs)

        def code(arguments: list[Argument], template: Data) -> Argument:
            result = self._run(Performance(inputs, arguments), visible(self.out) if rehearsed else template)
            lengths = {dim: result.size_placeholder[out.own_axes.index(dim)] for dim in measured}
            return Argument(result.placeholder, template, lengths)

        given = list(inputs.values.values())
        values = given[: len(self.sources)] + [ops.mask(x, 0) for x in given[len(self.sources) :]]
        lengths = {(i, dim): _lengths(x, dim) for i, x in enumerate(values) for dim in x.data.own_axes if dim.dynamic}
        live = tuple(dict.fromkeys(mask for x in values for mask in x.live))
        beam = self.beam if out.batch else None
        typed = out.including([beam.dim]) if beam else out
        op = Opaque(code, tuple(x.data for x in values), tuple(lengths), typed, tuple(measured), ctx.place, rehearsed)
        wire, *counts = Node(op, (x.wire for x in (*values, *lengths.values(), *live))).outputs

        extents = {ctx.batch.dim: ctx.batch} | inputs.extents
        for dim, count in zip(measured, counts, strict=True):
            rows = {row: extents[row] for row in count.data.dims if row.dynamic}
            extents[dim] = Extent(dim, Value(apply(SizeOf(dim), wire)), Value(count, rows, beam, live))
        if ctx.step is not None and ctx.step.shape.steps in wire.node.loops:
            live = tuple(dict.fromkeys((*live, *ctx.step.live)))
        return ops.mask(Value(wire, {dim: extents[dim] for dim in typed.dims if dim.dynamic}, beam, live), 0)


def type_of(view: DataView, run: Run, like: Data) -> Data:
    """The type of Data that config code made. Its axes are known by their lengths, or else matched with `like`."""
    data, ctx, known = view.data, run.ctx, run.inputs.extents
    names: dict[Dim, Dim] = {}
    for dim, lengths in view.lengths.items():
        own = dim if dim.declared and dim not in known else ctx.dim(f"axis{data.own_axes.index(dim)}")
        if dim.dynamic:
            names[dim] = run.axis_with(lengths) or own
    made_up = [dim for dim in data.own_axes if dim.dynamic and not (dim.declared or dim in names or dim in known)]
    free = [dim for dim in like.own_axes if dim.dynamic and dim not in (*data.dims, *names.values())]
    data = data.renamed(names | dict(zip(made_up, free, strict=False)))
    return data.renamed(ctx.matching.pairs(data, like))


def _unknown_axes(data: Data, inputs: Inputs) -> list[Dim]:
    return [dim for dim in data.own_axes if dim.dynamic and dim not in inputs.extents]


def _lengths(x: Value, dim: Dim) -> Value:
    """In the order of x's own hypotheses."""
    counts = x.extent(dim).counts
    return bare(x.beam.adopt(counts)) if x.beam else counts


def _blanked(values: Sequence[Value]) -> list[Value]:
    """With zeros in their padding, or almost zeros if one of them is broadcast over padding.

    That one's gradient is a sum over the padding too, to which a logarithm of 0 or a division by it would add NaN.
    """
    padded = {dim for x in values if (real := ops.valid(x)) is not None for dim in real.dims}
    loops = any(x.live for x in values)
    at_risk = any(x.data.is_float and (not padded <= set(x.dims) or (loops and not x.live)) for x in values)
    return [ops.mask(x, _ALMOST_ZERO if at_risk and x.data.is_float else 0) for x in values]
