"""A model's variables, and RETURNN's checkpoint files."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from returnn_tf.errors import UserError
from returnn_tf.files import DamagedFile, publish, scratch_path
from returnn_tf.graph.primitives.sources import GLOBAL_STEP

_DATA = ".data-00000-of-00001"
_READ_ERRORS = (tf.errors.OpError, ValueError, RuntimeError, IndexError)


class Model:
    def __init__(self, values: Mapping[str, np.ndarray], device: str | None = None) -> None:
        self.device = device
        with tf.device(device):
            self.variables = {name: tf.Variable(value, trainable=False) for name, value in values.items()}
        self.frozen: dict[str, tf.Variable] = {}

    def freeze(self, but: Collection[str] = ()) -> None:
        """Promises that the variables never change, so that graphs may compute from them while they are traced."""
        self.frozen = {name: variable for name, variable in self.variables.items() if name not in but}

    @property
    def global_step(self) -> tf.Variable:
        return self.variables[GLOBAL_STEP]

    def values(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(variable.numpy()) for name, variable in self.variables.items()}


class CheckpointFile(Mapping[str, np.ndarray]):
    """Reads an array, and tests its checksum, each time that it is asked for."""

    def __init__(self, prefix: Path) -> None:
        self.prefix = prefix
        try:
            self._reader = tf.compat.v1.train.NewCheckpointReader(os.fsencode(self._plain_name()))
            self.shapes = {name: tuple(x) for name, x in sorted(self._reader.get_variable_to_shape_map().items())}
        except _READ_ERRORS as error:
            raise self._damaged(error) from None

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        try:
            return np.asarray(self._reader.get_tensor(name))
        except _READ_ERRORS as error:
            raise self._damaged(error) from None

    read = __getitem__

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)

    def _plain_name(self) -> str:
        """TensorFlow takes the prefix both as a pattern and as a name. One with brackets is read through links."""
        if not {"[", "\\"} & set(str(self.prefix)):
            return str(self.prefix)
        folder = tempfile.mkdtemp()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for file in glob.glob(f"{glob.escape(str(self.prefix))}.*"):
            os.symlink(os.path.abspath(file), f"{folder}/model{file.removeprefix(str(self.prefix))}")
        return f"{folder}/model"

    def _damaged(self, error: Exception) -> DamagedFile:
        cause = str(getattr(error, "message", error)).strip().partition("\n")[0].rstrip(".")
        return DamagedFile(f"The checkpoint {self.prefix} is damaged or incomplete: {cause}.")


def write_checkpoint(prefix: Path, values: Mapping[str, np.ndarray]) -> None:
    """Readers wait for the .index file, so that appears last."""
    scratch = scratch_path(prefix)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with tf.device("CPU"):
            tensors = [tf.convert_to_tensor(value) for value in values.values()]
            tf.raw_ops.SaveV2(
                prefix=os.fsencode(scratch),
                tensor_names=list(values),
                shape_and_slices=[""] * len(values),
                tensors=tensors,
            )
        Path(f"{scratch}.meta").touch()  # RETURNN and Sisyphus look for it, and do not read it
        Path(f"{prefix}.index").unlink(missing_ok=True)  # an old index must not describe the new data
        for suffix in (_DATA, ".meta", ".index"):
            publish(Path(f"{scratch}{suffix}"), Path(f"{prefix}{suffix}"))
    except (OSError, tf.errors.OpError) as error:
        for leftover in glob.glob(f"{glob.escape(str(scratch))}.*"):
            with contextlib.suppress(OSError):
                os.unlink(leftover)
        cause = error.strerror if isinstance(error, OSError) else error.message
        raise UserError(f"Cannot write the checkpoint {prefix}: {cause}") from None
