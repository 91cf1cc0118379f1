"""A model's variables, and RETURNN's checkpoint files."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from returnn_tf.errors import UserError, blame, closest
from returnn_tf.graph.primitives.sources import GLOBAL_STEP
from returnn_tf.network.record import ParameterInfo

_DATA = ".data-00000-of-00001"


class Model:
    def __init__(self, values: Mapping[str, np.ndarray]) -> None:
        self.variables = {name: tf.Variable(value, trainable=False) for name, value in values.items()}

    @property
    def global_step(self) -> tf.Variable:
        return self.variables[GLOBAL_STEP]

    def save(self, prefix: Path) -> None:
        write_checkpoint(prefix, self.variables)


def initial_values(parameters: Iterable[ParameterInfo], seed: int) -> dict[str, np.ndarray]:
    """Each parameter's draw follows from the seed and its name, so that no other layer changes it."""
    values = {GLOBAL_STEP: np.zeros((), np.int64)}
    for info in parameters:
        rng = np.random.default_rng([seed % 2**64, zlib.crc32(info.name.encode())])
        with blame(info.place):
            values[info.name] = np.array(info.initializer(info.shape, rng), info.value.dtype)
    return values


def stored_values(parameters: Iterable[ParameterInfo], prefix: Path) -> dict[str, np.ndarray]:
    file = CheckpointFile(prefix)
    values = {
        GLOBAL_STEP: file.read(GLOBAL_STEP).astype(np.int64) if GLOBAL_STEP in file.shapes else np.zeros((), np.int64)
    }
    for info in parameters:
        if info.name not in file.shapes:
            hint = f" It has {similar}." if (similar := closest(info.name, file.shapes)) else ""
            raise UserError(f"The checkpoint {prefix} has no parameter {info.name}.{hint}", place=info.place)
        if file.shapes[info.name] != info.shape:
            message = f"The parameter {info.name} has the shape {info.shape}, but {file.shapes[info.name]} in {prefix}."
            raise UserError(message, place=info.place)
        values[info.name] = file.read(info.name).astype(info.value.dtype, copy=False)
    return values


class CheckpointFile:
    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(str(prefix))
            self.shapes = {name: tuple(shape) for name, shape in self._reader.get_variable_to_shape_map().items()}
        except (tf.errors.OpError, ValueError, RuntimeError) as error:
            raise self._damaged(error) from None

    def read(self, name: str) -> np.ndarray:
        try:
            return np.asarray(self._reader.get_tensor(name))
        except (tf.errors.OpError, ValueError, RuntimeError, IndexError) as error:
            raise self._damaged(error) from None

    def _damaged(self, error: Exception) -> UserError:
        cause = str(getattr(error, "message", error)).strip().splitlines()[0]
        return UserError(f"The checkpoint {self.prefix} is damaged or incomplete: {cause}")


def write_checkpoint(prefix: Path, values: Mapping[str, tf.Variable | np.ndarray]) -> None:
    """Readers wait for the .index file, so that appears last."""
    scratch = prefix.with_name(f".{os.getpid()}.{prefix.name}")
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        tensors = [tf.convert_to_tensor(value) for value in values.values()]
        tf.raw_ops.SaveV2(
            prefix=str(scratch), tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors
        )
        Path(f"{scratch}.meta").touch()  # RETURNN and Sisyphus look for it, and do not read it
        for suffix in (_DATA, ".meta", ".index"):
            os.replace(f"{scratch}{suffix}", f"{prefix}{suffix}")
    except (OSError, tf.errors.OpError) as error:
        for suffix in (_DATA, ".meta", ".index"):
            if os.path.exists(f"{scratch}{suffix}"):
                os.unlink(f"{scratch}{suffix}")
        cause = error.strerror if isinstance(error, OSError) else error.message
        raise UserError(f"Cannot write the checkpoint {prefix}: {cause}") from None
