"""A program as a `tf.function` of one batch, traced once for all shapes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.checks import explained_failures
from returnn_tf.backend.model import Model
from returnn_tf.graph.primitives.sources import SEED, Counter, Parameter, Source, Stream
from returnn_tf.graph.program import Program

Tensors = dict[Hashable, tf.Tensor]
# Gets the results and the parameters as they were read, may change variables, and returns what the caller gets.
Finish = Callable[[Tensors, Mapping[str, tf.Tensor]], Tensors]


class Runner:
    def __init__(
        self, program: Program, model: Model, native_ops: frozenset[str], finish: Finish | None = None
    ) -> None:
        self._streams = list({(n.op.key, n.op.axis): n.op for n in program.nodes if isinstance(n.op, Stream)}.values())
        self._keys: list[Hashable] = []

        def run(seed: tf.Tensor, *streams: tf.Tensor) -> list[tf.Tensor]:
            fed = {(op.key, op.axis): tensor for op, tensor in zip(self._streams, streams, strict=True)}
            read = {name: model.variables[name].read_value() for name in program.parameters}

            def feed(op: Source) -> tf.Tensor:
                if isinstance(op, Counter):
                    return seed if op.name == SEED else model.global_step.read_value()
                assert isinstance(op, (Parameter, Stream))
                return read[op.name] if isinstance(op, Parameter) else fed[op.key, op.axis]

            results = lower(program.wires, Environment(feed, native_ops))
            results = finish(results, read) if finish else results
            self._keys = list(results)
            return list(results.values())

        specs = [tf.TensorSpec([dim.size for dim in op.data.dims], op.data.dtype) for op in self._streams]
        self.function = tf.function(run, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64), *specs)

    def __call__(
        self,
        data: Mapping[str, np.ndarray],
        lengths: Mapping[str, Mapping[int, np.ndarray]],
        tags: Sequence[str],
        seed: int = 0,
    ) -> dict[Any, np.ndarray]:
        arrays = [data[op.key] if op.axis is None else lengths[op.key][op.axis] for op in self._streams]
        tensors = [tf.constant(array, op.data.dtype) for op, array in zip(self._streams, arrays, strict=True)]
        with explained_failures(tags):
            results = self.function(tf.constant(seed, tf.int64), *tensors)
        return {key: np.asarray(tensor) for key, tensor in zip(self._keys, results, strict=True)}
