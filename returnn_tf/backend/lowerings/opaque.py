"""Runs config code on real tensors."""

from __future__ import annotations

from dataclasses import replace

import tensorflow as tf

from returnn_tf.backend.randomness import draws_of
from returnn_tf.backend.tensor import Named, reshape, size_among
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.graph.primitives.opaque import Argument, Opaque
from returnn_tf.tensor import BATCH, Data, Dim


@lowering(Opaque)
def _opaque(op: Opaque, _: Environment, *operands: Named) -> Named:
    call = _Call(op, operands)
    arguments = [call.argument(x, data) for x, data in zip(operands, op.arguments, strict=False)]
    out = call.visible(op.out, call.steps)
    with blame(op.place):
        with user_code(), draws_of(op.place.label):
            result = tf.convert_to_tensor(op.code(arguments, out), dtype_hint=out.dtype)
        expected = tf.TensorShape([dim.size for dim in out.dims])
        if result.dtype != out.dtype or not expected.is_compatible_with(result.shape):
            raise UserError(
                f"The code gives {result.dtype.name} of shape {result.shape}, but the layer's type is {out}. "
                "State the type of the result in out_type."
            )
    return call.result(tf.ensure_shape(result, expected), out)


class _Call:
    """Translates between our tensors and those of RETURNN, which have no beam axis and a fixed order."""

    def __init__(self, op: Opaque, operands: tuple[Named, ...]) -> None:
        self.operands = operands
        self.steps = op.steps([Data(x.dims) for x in operands])
        self.batch = (BATCH, *dict.fromkeys(dim for x in operands for dim in x.dims if dim.kind == "beam"))
        lengths = operands[len(op.arguments) :]
        self.lengths = dict(zip(op.ragged, lengths, strict=False))
        for live in lengths[len(op.ragged) :]:
            for dim in set(self.steps) & set(live.dims):
                self.lengths[dim] = Named(
                    tf.reduce_sum(tf.cast(live.tensor, tf.int32), live.axis(dim)), live.others(dim)
                )

    def visible(self, data: Data, steps: list[Dim]) -> Data:
        data = replace(data, dims=data.axes)
        if not steps:
            return data
        batch = [dim for dim in data.dims if dim == BATCH]
        return replace(data, dims=(*batch, *steps[::-1], *data.own_axes), time=steps[-1])

    def argument(self, x: Named, traced: Data) -> Argument:
        data = self.visible(traced, [dim for dim in self.steps if dim in x.dims])
        known = [dim for dim in data.dims if dim in self.lengths]
        lengths = {
            dim: self._merged(self.lengths[dim], (BATCH, *self.lengths[dim].others(*self.batch))) for dim in known
        }
        return Argument(self._merged(x, data.dims), data, lengths)

    def _merged(self, x: Named, dims: tuple[Dim, ...]) -> tf.Tensor:
        groups = [self.batch if dim == BATCH else (dim,) for dim in dims]
        return x.expanded([dim for group in groups for dim in group], *self.operands).grouped(*groups)

    def result(self, tensor: tf.Tensor, out: Data) -> Named:
        x = Named(tensor, out.dims)
        if BATCH not in out.dims or len(self.batch) == 1:
            return x.expanded((*self.batch[1:], *x.dims))
        dims = x.replacing(BATCH, *self.batch)
        return Named(reshape(tensor, [size_among(self.operands if dim.is_batch else [x], dim) for dim in dims]), dims)
