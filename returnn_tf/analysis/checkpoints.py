"""Averages checkpoints, and shows what is in one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from returnn_tf.engine.checkpoints import find, saved_checkpoints
from returnn_tf.errors import UserError, suggest
from returnn_tf.graph.primitives.sources import GLOBAL_STEP
from returnn_tf.log import log
from returnn_tf.startup import quiet_tensorflow

if TYPE_CHECKING:
    from returnn_tf.backend.model import CheckpointFile


def last_checkpoints(model: str, count: int) -> list[str]:
    saved = saved_checkpoints(model.removesuffix("."))
    if not 0 < count <= len(saved):
        raise UserError(f"Cannot take the last {count} checkpoints of {model}: it has {len(saved)}.")
    return [str(checkpoint.prefix) for checkpoint in saved[-count:]]


def average_checkpoints(names: Sequence[str], output: Path) -> None:
    """Values that are no floats, such as global_step, are those of the last."""
    files = _opened(names)
    from returnn_tf.backend.model import write_checkpoint

    last, averages = files[-1], {}
    for file in files:
        for name in sorted(file.keys() | last.keys()):
            if file.shapes.get(name) != last.shapes.get(name):
                has = [f"has the shape {x.shapes[name]}" if name in x else "is missing" for x in (file, last)]
                raise UserError(f"The nets differ: {name} {has[0]} in {file.prefix}, and {has[1]} in {last.prefix}.")
    for name, value in last.items():
        if value.dtype.kind == "f":
            value = np.asarray(sum(file[name].astype(np.float64) for file in files) / len(files), value.dtype)
        averages[name] = value
    write_checkpoint(output, averages)
    log.info(f"Wrote {output}, the average of {len(files)} checkpoints")


def describe_checkpoint(name: str, tensor: str | None = None, *, with_values: bool = False) -> Iterator[str]:
    """A line for each tensor, or for the one that is named."""
    (file,) = _opened([name])
    if tensor and tensor not in file:
        raise UserError(f"The checkpoint {file.prefix} has no tensor {tensor!r}. {suggest(tensor, file)}")
    width = max(map(len, [tensor] if tensor else file), default=0)
    for key in [tensor] if tensor else file:
        value = file[key]
        yield f"{key:{width}}  {value.dtype.name:8} {[*value.shape]!s:16} {_summary(value)}".rstrip()
        if tensor or with_values:
            yield str(value)
    if not tensor:
        yield f"{sum(int(np.prod(shape)) for key, shape in file.shapes.items() if key != GLOBAL_STEP):,} parameters"


def _summary(value: np.ndarray) -> str:
    if value.ndim == 0:
        return str(value)
    if value.dtype.kind not in "fiu" or not value.size:
        return ""
    if faulty := np.count_nonzero(~np.isfinite(value)):
        return f"{faulty} values are not finite"
    return f"mean {value.mean():.3g}, deviation {value.std():.3g}, from {value.min():.3g} to {value.max():.3g}"


def _opened(names: Sequence[str]) -> list[CheckpointFile]:
    prefixes = [find(name).prefix for name in names]
    with quiet_tensorflow():
        import tensorflow as tf

        from returnn_tf.backend.model import CheckpointFile

        tf.config.list_logical_devices()  # the search for devices is noisy too
    return [CheckpointFile(prefix) for prefix in prefixes]
