"""Imports TensorFlow without its noise, and picks the device."""

from __future__ import annotations

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError


def configure_tensorflow(config: Config) -> None:
    """Imports it, and runs nothing, so that its devices can still be chosen."""
    device = config.get("device", str)
    if device not in (None, "cpu", "gpu"):
        raise UserError(f'The device is "cpu" or "gpu", not {device!r}.', place=Place.setting("device"))
    session = config.get("tf_session_opts", Mapping[str, Any], {})
    with quiet_tensorflow():
        import tensorflow as tf

        _set_hidden_options()
        with contextlib.suppress(RuntimeError):  # TensorFlow has run already, and these are fixed
            if device == "cpu":
                tf.config.set_visible_devices([], "GPU")
            tf.config.threading.set_intra_op_parallelism_threads(
                session.get("intra_op_parallelism_threads", _threads())
            )
            tf.config.threading.set_inter_op_parallelism_threads(
                session.get("inter_op_parallelism_threads", _threads())
            )


def start_tensorflow(config: Config) -> frozenset[str]:
    """Returns the native ops that graphs may use. A GPU gets none of those for the CPU."""
    configure_tensorflow(config)
    import tensorflow as tf

    device = config.get("device", str)
    with quiet_tensorflow():
        gpus = [] if device == "cpu" else tf.config.get_visible_devices("GPU")
    if device == "gpu" and not gpus:
        raise UserError("TensorFlow finds no GPU. Use ++device cpu to run without.", place=Place.setting("device"))

    from returnn_tf.backend.walk import NATIVE_OPS
    from returnn_tf.native import gpu, library

    if not gpus:
        # Both take long. The one only helps GPUs, and the other finds little that our own passes have not fused.
        tf.config.optimizer.set_experimental_options({"layout_optimizer": False, "remapping": False})
        return NATIVE_OPS if library.available() else frozenset()
    native_ops = gpu.native_ops()
    with quiet_tensorflow():
        tf.config.list_logical_devices()
    return native_ops


@contextlib.contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Parts of TensorFlow write to standard error whatever its log level is. Setting that level to 0 shows it all."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        yield
        return
    sys.stderr.flush()
    saved = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        logging.getLogger("tensorflow").setLevel(logging.ERROR)


def _set_hidden_options() -> None:
    """Those that tf.config does not offer."""
    import tensorflow as tf
    from tensorflow.python.eager import context

    options = tf.compat.v1.ConfigProto()
    options.experimental.disable_thread_spinning = True  # idle threads would hold the cores that our kernels need
    passes = options.graph_options.rewrite_options
    # Grappler's second round finds next to nothing in a graph that our passes have seen, and takes as long.
    passes.meta_optimizer_iterations = passes.ONE
    # Its memory pass and its MLIR passes need static shapes, and its selector needs Keras' layers.
    passes.memory_optimization, passes.disable_tfg_optimizer = passes.NO_MEM_OPT, True
    passes.implementation_selector = passes.OFF
    context.context()._config = context.context()._config or options


def _threads() -> int:
    """What a job scheduler allows. 0 leaves it to TensorFlow."""
    text = os.environ.get("OMP_NUM_THREADS", "")
    return int(text) if text.isdigit() else 0
