"""The short way from Python into a traced function."""

from __future__ import annotations

from collections.abc import Callable

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.eager.polymorphic_function.atomic_function import InterpolateRuntimeError


def direct_call(function: tf.types.experimental.ConcreteFunction) -> Callable[..., list[tf.Tensor]]:
    """For a function of tensors that returns a list of them. The call is eager, and no gradient tape sees it.

    TensorFlow's own call matches the arguments to the signature and looks for tapes, which takes half a millisecond
    once a batch has pushed that code out of the caches.
    """
    captured, count = function.captured_inputs, len(function.outputs)

    def call(*tensors: tf.Tensor) -> list[tf.Tensor]:
        with InterpolateRuntimeError(function.inference_fn):  # tells where a failed op was made
            return context.context().call_function(function.name, [*tensors, *captured], count) or []

    return call
