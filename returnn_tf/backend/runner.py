"""A program as a `tf.function` of one batch, traced once for all shapes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.calls import direct_call
from returnn_tf.backend.checks import explained_failures
from returnn_tf.backend.model import Model
from returnn_tf.backend.randomness import seeded_draws
from returnn_tf.errors import UserError
from returnn_tf.graph.primitives.sources import SEED, Counter, Kept, Parameter, Source, Stream
from returnn_tf.graph.program import Program
from returnn_tf.quick_import import without_garbage_collection
from returnn_tf.tensor import Dim

Tensors = dict[Hashable, tf.Tensor]
# Gets the results and the parameters as they were read, may change variables, and returns what the caller gets.
Finish = Callable[[Tensors, Mapping[str, tf.Tensor]], Tensors]

_NOT_FINITE = "the objective is not finite"


class NonFiniteLoss(Exception):
    pass


def require_finite(objective: tf.Tensor) -> tf.Operation:
    """Makes the Runner raise NonFiniteLoss. What depends on this op does not run then."""
    return tf.raw_ops.Assert(condition=tf.math.is_finite(objective), data=[_NOT_FINITE])


class Runner:
    """The result ("kept", NAME) is what the source `Kept` of that name gives in the next batch."""

    def __init__(
        self,
        program: Program,
        model: Model,
        native_ops: frozenset[str],
        finish: Finish | None = None,
        *,
        bfloat16: bool = False,
        differentiated: bool = True,
    ) -> None:
        inputs = {_key(node.op): node.op for node in program.nodes if isinstance(node.op, (Stream, Kept))}
        self._inputs = list(inputs.values())
        self._twins = _twin_axes([op for op in self._inputs if isinstance(op, Stream) and op.axis is None])
        self._keys: list[Hashable] = []
        self._device = model.device
        self.kept: dict[str, np.ndarray] = {}

        def run(seed: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
            fed = dict(zip(inputs, tensors, strict=True))
            read = {name: model.variables[name].read_value() for name in program.parameters}

            def feed(op: Source) -> tf.Tensor:
                if isinstance(op, Counter):
                    return seed if op.name == SEED else model.global_step.read_value()
                return read[op.name] if isinstance(op, Parameter) else fed[_key(op)]

            with seeded_draws(seed):
                results = lower(program.wires, Environment(feed, native_ops, bfloat16, differentiated, model.frozen))
                results = finish(results, read) if finish else results
            self._keys = list(results)
            return list(results.values())

        specs = [tf.TensorSpec([dim.size for dim in op.data.dims], op.data.dtype) for op in self._inputs]
        with without_garbage_collection():
            self.function = tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64), *specs)
        self._call = direct_call(self.function)

    def __call__(
        self,
        data: Mapping[str, np.ndarray],
        lengths: Mapping[str, Mapping[int, np.ndarray]],
        tags: Sequence[str],
        seed: int = 0,
    ) -> dict[Any, np.ndarray]:
        def array(op: Stream | Kept) -> np.ndarray:
            if isinstance(op, Stream):
                return data[op.key] if op.axis is None else lengths[op.key][op.axis]
            if op.name in self.kept:
                return self.kept[op.name]
            return np.zeros([dim.size or 0 for dim in op.data.dims], op.data.dtype)

        for dim, *twins in self._twins:
            a, b = (lengths[key][axis] for key, axis in twins)
            for row in np.flatnonzero(a != b).tolist():
                raise UserError(
                    f"The streams {twins[0][0]!r} and {twins[1][0]!r} share the axis {dim}, so they must have the same "
                    f"length, but have {a[row]} and {b[row]} in the sequence {tags[row]!r}."
                )
        tensors = [tf.constant(array(op), op.data.dtype) for op in self._inputs]
        with explained_failures(tags), tf.device(self._device) if self._device else nullcontext():
            try:
                outputs = self._call(tf.constant(seed, tf.int64), *tensors)
            except tf.errors.InvalidArgumentError as error:
                if f"[{_NOT_FINITE}]" in error.message:
                    raise NonFiniteLoss from None
                raise
        results = {key: np.asarray(tensor) for key, tensor in zip(self._keys, outputs, strict=True)}
        self.kept = {key[1]: x for key, x in results.items() if isinstance(key, tuple) and key[0] == "kept"}
        return results


def _twin_axes(streams: Sequence[Stream]) -> list[tuple[Dim, tuple[str, int], tuple[str, int]]]:
    """The pairs of (stream, axis) that are one Dim. The graph takes the lengths of either."""
    first: dict[Dim, tuple[str, int]] = {}
    axes = [(dim, (op.key, axis)) for op in streams for axis, dim in enumerate(op.data.own_axes) if dim.dynamic]
    return [(dim, first[dim], axis) for dim, axis in axes if first.setdefault(dim, axis) != axis]


def _key(op: Source) -> Hashable:
    assert isinstance(op, (Stream, Kept))
    return (op.key, op.axis) if isinstance(op, Stream) else op.name
