"""`cleanup_old_models`: as a setting of training, and as a task."""

from __future__ import annotations

import glob
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from returnn_tf.config import Config
from returnn_tf.engine.checkpoints import model_name, saved_checkpoints
from returnn_tf.engine.schedule import Schedule
from returnn_tf.engine.score_file import History
from returnn_tf.engine.state import state_file_of
from returnn_tf.errors import Place, UserError, blame
from returnn_tf.files import remove
from returnn_tf.log import log
from returnn_tf.options import from_options


@dataclass(frozen=True, kw_only=True)
class Cleanup:
    keep_last_n: int = 2
    keep_best_n: int = 4
    keep: Collection[int] | None = None

    def __post_init__(self) -> None:
        if self.keep_last_n < 1 or self.keep_best_n < 0:
            raise UserError("keep_last_n must be at least 1, and keep_best_n at least 0.")

    @staticmethod
    def from_config(config: Config) -> Cleanup | None:
        given = config.get("cleanup_old_models", bool | Mapping[str, Any], False)
        with blame(Place.setting("cleanup_old_models")):
            return None if given is False else from_options(Cleanup, {} if given is True else given)

    def kept(self, epochs: Sequence[int], history: History) -> set[int]:
        """Of the saved epochs, which are in order."""
        if len(epochs) <= max(self.keep_last_n, self.keep_best_n):
            return set(epochs)
        kept = {*epochs[-self.keep_last_n :], *(_milestones(epochs[-1]) if self.keep is None else self.keep)}
        scores = {epoch: data.scores for epoch, data in history.items()}
        for key in {key for of_epoch in scores.values() for key in of_epoch}:
            values = {epoch: x[key] for epoch, x in scores.items() if not math.isnan(x.get(key, math.nan))}
            if len(set(values.values())) > 1:
                ranked = sorted((values[epoch], epoch) for epoch in epochs if epoch in values)
                kept |= {epoch for _, epoch in ranked[: self.keep_best_n]}
        return kept & set(epochs)

    def run(self, model: str, history: History, *, last_epoch: float = math.inf, dry_run: bool = False) -> None:
        saved = [checkpoint for checkpoint in saved_checkpoints(model) if 0 < checkpoint.epoch <= last_epoch]
        kept = self.kept([checkpoint.epoch for checkpoint in saved], history)
        for checkpoint in saved:
            if checkpoint.epoch not in kept:
                log.info(f"{'Would remove' if dry_run else 'Removing'} {checkpoint.prefix}")
                if not dry_run:
                    prefix = checkpoint.prefix
                    data = map(Path, glob.glob(f"{glob.escape(str(prefix))}.data-*"))
                    remove(Path(f"{prefix}.index"), Path(f"{prefix}.meta"), *data, state_file_of(prefix))


def cleanup_old_models(config: Config) -> None:
    model, cleanup = model_name(config), Cleanup.from_config(config) or Cleanup()
    if not (model and saved_checkpoints(model)):
        raise UserError(f"The model {model} has no checkpoints to clean up.", place=Place.setting("model"))
    history = Schedule(config).history
    if cleanup.keep_best_n and not any(data.scores for data in history.values()):
        message = "There are no scores that tell the best epochs. Name their file, or set keep_best_n to 0."
        raise UserError(message, place=Place.setting("learning_rate_file"))
    cleanup.run(model, history, dry_run=config.get("dry_run", bool, False))


def _milestones(last: int) -> set[int]:
    """Ever fewer epochs, the longer a training is."""
    steps = ((10, 4, 5), (50, 20, 5), (100, 40, 10), (last, 80 << (last // 240).bit_length(), 20))
    every, doubling = next(pair for limit, *pair in steps if last <= limit)
    return {*range(every, last + 1, every), *(doubling << power for power in range(last.bit_length()))}
