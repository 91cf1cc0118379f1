"""The short way from Python into a traced function."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.eager.polymorphic_function.atomic_function import InterpolateRuntimeError


def direct_call(function: tf.types.experimental.ConcreteFunction) -> Callable[..., list[tf.Tensor]]:
    """For a function of tensors that returns a list of them. The call is eager, and no gradient tape sees it.

    TensorFlow's own call matches the arguments to the signature and looks for tapes, which takes half a millisecond
    once a batch has pushed that code out of the caches.
    """
    name, captured, count = function.name.decode(), function.captured_inputs, len(function.outputs)
    attributes = tuple(itertools.chain(*context.context().function_call_options.as_attrs().items()))

    def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
        try:
            return execute.quick_execute(name, count, [*tensors, *captured], attributes, context.context()) or []
        except tf.errors.OpError:
            with InterpolateRuntimeError(function.inference_fn):  # tells where the op was made
                raise

    return call
