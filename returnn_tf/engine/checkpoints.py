"""Which checkpoint a task starts from, and how checkpoints are named."""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError


@dataclass(frozen=True)
class Checkpoint:
    prefix: Path
    epoch: int  # 0 if it has none, or if training is to start anew from it


def prefix_of_epoch(model: str, epoch: int) -> Path:
    return Path(f"{model}.{epoch:03d}")


def saved_epochs(model: str | None) -> dict[int, Path]:
    found = {}
    for file in glob.glob(f"{glob.escape(model)}.*.index") if model else ():
        if match := re.fullmatch(r"\.(?:pretrain\.)?(\d+)\.index", file[len(model or "") :]):
            found[int(match[1])] = Path(file.removesuffix(".index"))
    return dict(sorted(found.items()))


def for_training(config: Config, last_epoch: int) -> Checkpoint | None:
    saved = {epoch: prefix for epoch, prefix in saved_epochs(config.get("model", str)).items() if epoch <= last_epoch}
    start = config.get("start_epoch", int | str, "auto")
    if start not in ("auto", 1, "1"):
        return _of_epoch(config, config.int("start_epoch") - 1, "start_epoch")
    if saved and start == "auto":
        return Checkpoint(saved[max(saved)], max(saved))
    if imported := _named(config, "import_model_train_epoch1"):
        return Checkpoint(imported.prefix, 0)
    loaded = _named(config, "load")
    return loaded if loaded is None or start == "auto" else Checkpoint(loaded.prefix, 0)


def for_inference(config: Config) -> Checkpoint | None:
    if loaded := _named(config, "load"):
        return loaded
    for key in ("load_epoch", "epoch"):
        if epoch := config.get(key, int):
            return _of_epoch(config, epoch, key)
    if saved := saved_epochs(config.get("model", str)):
        return Checkpoint(saved[max(saved)], max(saved))
    if config.get("allow_random_model_init", bool, False):
        return None
    raise UserError("There is no model to load. Train one first, name one with `load`, or set allow_random_model_init.")


def _named(config: Config, key: str) -> Checkpoint | None:
    name = config.get(key, str | Path)
    if not name:
        return None
    prefix = re.sub(r"\.(index|meta)$", "", str(name))
    index = Path(f"{prefix}.index")
    if not index.exists():
        raise UserError(f"There is no checkpoint {prefix}: the file {index} is missing.", place=Place.setting(key))
    # Sisyphus links checkpoints under names without a number.
    number = re.search(r"\.(\d+)\.index$", index.name) or re.search(r"\.(\d+)\.index$", index.resolve().name)
    return Checkpoint(Path(prefix), int(number[1]) if number else 0)


def _of_epoch(config: Config, epoch: int, key: str) -> Checkpoint:
    saved = saved_epochs(config.get("model", str))
    if epoch not in saved:
        message = (
            f"There is no checkpoint of epoch {epoch} for the model {config.get('model', str)}. It has {list(saved)}."
        )
        raise UserError(message, place=Place.setting(key))
    return Checkpoint(saved[epoch], epoch)
