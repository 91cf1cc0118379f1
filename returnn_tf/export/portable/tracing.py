"""A function of an export, in TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.checks import explained_failures
from returnn_tf.backend.randomness import seeded_draws
from returnn_tf.export.portable.function import Arrays, Call, Function, identifier, input_name
from returnn_tf.graph.primitives.sources import Parameter, Source


def variables_for(functions: Iterable[Function], values: Arrays) -> dict[str, tf.Variable]:
    names = sorted({name for function in functions for name in function.parameters})
    return {name: tf.Variable(values[name], trainable=False, name=identifier(f"w/{name}")) for name in names}


def traced(function: Function, variables: Mapping[str, tf.Variable], native_ops: frozenset[str] = frozenset()) -> Any:
    """A concrete function, which takes the inputs as keywords."""

    def run(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        fed = dict(zip(function.inputs, tensors, strict=True))

        def feed(op: Source) -> tf.Tensor:
            return variables[op.name].read_value() if isinstance(op, Parameter) else fed[input_name(op)]

        with seeded_draws(tf.constant(0, tf.int64)):
            return lower(function.outputs, Environment(feed, native_ops))

    inputs = function.inputs.items()
    specs = [tf.TensorSpec([dim.size for dim in op.data.dims], op.data.dtype, name) for name, op in inputs]
    return tf.function(run, input_signature=specs, autograph=False).get_concrete_function()


def caller(function: Function, concrete: Callable[..., Mapping[str, tf.Tensor]]) -> Call:
    def call(inputs: Arrays) -> Arrays:
        tensors = {name: tf.constant(inputs[name], op.data.dtype) for name, op in function.inputs.items()}
        rows = max((len(inputs[name]) for name in tensors if inputs[name].ndim), default=1)
        with explained_failures([f"row {row}" for row in range(rows)]):
            return {name: np.asarray(tensor) for name, tensor in concrete(**tensors).items()}

    return call
