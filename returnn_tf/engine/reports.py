"""The history of a training for the eye: TensorBoard's files, and a picture of the learning curves."""

from __future__ import annotations

import time
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.engine.curves import draw_curves
from returnn_tf.engine.score_file import EpochData, History
from returnn_tf.files import atomic_path, write_text


class Reports:
    def __init__(self, config: Config, model: str | None) -> None:
        self._model = model
        beside_model = model and not config.has("tf_log_dir") and f"{model}.tensorboard"
        self._events_folder = config.get("tf_log_dir", str | Path) or beside_model

    def write(self, history: History, epoch: int) -> None:
        if self._events_folder:
            _write_events(Path(self._events_folder), epoch, history[epoch])
        if self._model:
            done = {other: data for other, data in sorted(history.items()) if other <= epoch}
            write_text(f"{self._model}.curves.svg", draw_curves(done))


def _write_events(folder: Path, epoch: int, data: EpochData) -> None:
    """A file for each epoch, so that none is ever half written. TensorBoard reads them in the order of their names."""
    import tensorflow as tf

    event = tf.compat.v1.Event(wall_time=time.time(), step=epoch)
    for tag, value in {"learning_rate": data.learning_rate, **data.scores}.items():
        event.summary.value.add(tag=tag, simple_value=value)
    with atomic_path(folder / f"events.out.tfevents.{epoch:06}") as scratch:
        try:
            with tf.io.TFRecordWriter(bytes(scratch)) as writer:
                writer.write(event.SerializeToString())
        except tf.errors.OpError as error:
            raise OSError(error.message) from None
