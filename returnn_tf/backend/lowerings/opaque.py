"""Runs config code on real tensors."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from returnn_tf.backend.checks import ops_of_config_code
from returnn_tf.backend.randomness import draws_of
from returnn_tf.backend.tensor import Named, reshape
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.graph.primitives.opaque import Argument, Opaque
from returnn_tf.tensor import BATCH, Data, Dim


@lowering(Opaque)
def _opaque(op: Opaque, _: Environment, *operands: Named) -> list[Named]:
    call = _Call(op, operands)
    arguments = [call.argument(i) for i in range(len(op.arguments))]
    out = _visible(op.out, call.steps)
    with blame(op.place):
        with user_code(), draws_of(op.place.label), ops_of_config_code(op.place):
            result = op.code(arguments, out)
            tensor = tf.convert_to_tensor(result.tensor, dtype_hint=out.dtype)
            lengths = [tf.cast(result.lengths[dim], tf.int32) for dim in op.measured]
        expected = tf.TensorShape([dim.size for dim in out.dims])
        if tensor.dtype != out.dtype or not expected.is_compatible_with(tensor.shape):
            raise UserError(
                f"The code gives {tensor.dtype.name} of shape {tensor.shape}, but the layer's type is {out}. "
                "State the type of the result in out_type."
            )
        with ops_of_config_code(op.place):
            tensor = tf.ensure_shape(tensor, expected)
    rows = tuple(dim for dim in out.dims if dim.is_batch)
    return [_with_beams(Named(tensor, out.dims), op.out), *(_with_beams(Named(x, rows), op.out) for x in lengths)]


class _Call:
    """Turns our tensors into those of RETURNN, which have no beam axis and a fixed order."""

    def __init__(self, op: Opaque, operands: tuple[Named, ...]) -> None:
        self.op, self.operands = op, operands
        self.steps = op.steps([Data(x.dims) for x in operands])
        lengths = operands[len(op.arguments) :]
        self.lengths = dict(zip(op.ragged, lengths, strict=False))
        self.step_counts = {
            dim: Named(tf.reduce_sum(tf.cast(live.tensor, tf.int32), live.axis(dim)), live.others(dim))
            for live in lengths[len(op.ragged) :]
            for dim in set(self.steps) & set(live.dims)
        }

    def argument(self, i: int) -> Argument:
        x, traced = self.operands[i], self.op.arguments[i]
        data = _visible(traced, [dim for dim in self.steps if dim in x.dims])
        rows = (traced.batch or BATCH, *_beams(traced))
        known = {dim: found for dim in data.dims if (found := self.lengths.get((i, dim), self.step_counts.get(dim)))}
        lengths = {dim: self._merged(n, rows, (rows[0], *n.others(*rows))) for dim, n in known.items()}
        return Argument(self._merged(x, rows, data.dims), data, lengths)

    def _merged(self, x: Named, rows: tuple[Dim, ...], dims: tuple[Dim, ...]) -> tf.Tensor:
        groups = [rows if dim == rows[0] else (dim,) for dim in dims]
        return x.expanded([dim for group in groups for dim in group], *self.operands).grouped(*groups)


def _beams(data: Data) -> list[Dim]:
    return [dim for dim in data.dims if dim.kind == "beam"]


def _visible(data: Data, steps: list[Dim]) -> Data:
    if not steps:
        return replace(data, dims=data.axes)
    batch = [dim for dim in data.axes if dim.is_batch]
    return replace(data, dims=(*batch, *steps[::-1], *data.own_axes), time=steps[-1])


def _with_beams(x: Named, out: Data) -> Named:
    if out.batch is None or not (beams := _beams(out)):
        return x
    rows = x.size(out.batch) // int(beams[0])
    dims = x.replacing(out.batch, out.batch, *beams)
    sizes = [rows if dim == out.batch else dim.size if dim in beams else x.size(dim) for dim in dims]
    return Named(reshape(x.tensor, sizes), dims)
