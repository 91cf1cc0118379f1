"""Loads the native ops into TensorFlow."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from returnn_tf.errors import UserError
from returnn_tf.log import log
from returnn_tf.native.build import find_library

Gradients = list[tf.Tensor | None]


@dataclass(frozen=True)
class _Library:
    ops: Any
    configure: Callable[[int], None]


@functools.cache
def available() -> bool:
    """Whether the native ops can be used. Builds them if need be, and says once why if that fails."""
    try:
        _load()
    except UserError as error:
        log.warning(f"Using TensorFlow's stock ops, which are slower than the native ones. {error}")
        return False
    return True


def ops() -> Any:
    """The ops as Python functions, set to the thread count that TensorFlow has by now."""
    library = _load()
    library.configure(tf.config.threading.get_intra_op_parallelism_threads())
    return library.ops


def optional(x: tf.Tensor | None, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """An op takes a tensor of the shape [0] as an absent input."""
    return tf.constant([], dtype) if x is None else x


def or_zeros(gradient: tf.Tensor | None, value: tf.Tensor) -> tf.Tensor:
    return tf.zeros_like(value) if gradient is None else gradient


def unless_absent(x: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor | None:
    return gradient if x.shape.is_compatible_with(gradient.shape) else None


@functools.cache
def _load() -> _Library:
    try:
        path = bytes(find_library())  # which need not be UTF-8
        module = tf.load_op_library(path)
    except (OSError, tf.errors.OpError) as error:
        raise UserError(f"Cannot load the native ops: {' '.join(str(error).split())}") from None
    # PyDLL holds the interpreter lock, so no other thread changes the environment while the library reads it.
    configure = ctypes.PyDLL(os.fsdecode(path)).returnn_tf_configure
    configure.restype = None
    return _Library(module, configure)
