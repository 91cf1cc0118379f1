"""How checkpoints are named, and which one a task starts from."""

from __future__ import annotations

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame

DEFAULT_EPOCHS = 5


@dataclass(frozen=True)
class Checkpoint:
    prefix: Path
    epoch: int  # 0 if it has none, or if training is to start anew from it


def model_name(config: Config) -> str | None:
    return str(config.get("model", str | Path, "")) or None


def of_epoch(model: str, epoch: int, pretraining: bool) -> Checkpoint:
    return Checkpoint(Path(f"{model}{'.pretrain' * pretraining}.{epoch:03d}"), epoch)


def saved_checkpoints(model: str | None) -> list[Checkpoint]:
    """Oldest first."""
    found = []
    for file in glob.glob(f"{glob.escape(model)}.*.index") if model else ():
        if match := re.fullmatch(r"\.(?:pretrain\.)?(\d+)\.index", file[len(model or "") :]):
            found.append(Checkpoint(Path(file.removesuffix(".index")), int(match[1])))
    return sorted(found, key=lambda checkpoint: (checkpoint.epoch, checkpoint.prefix))


def for_training(config: Config) -> list[Checkpoint]:
    """The model's own checkpoints from which training may go on, the best first."""
    if (start := start_epoch(config)) is not None:
        return [_of_epoch(config, start - 1, "start_epoch")] if start > 1 else []
    last = config.get("num_epochs", int, DEFAULT_EPOCHS)
    return [saved for saved in reversed(saved_checkpoints(model_name(config))) if 0 < saved.epoch <= last]


def for_new_training(config: Config) -> Checkpoint | None:
    if imported := _named(config, "import_model_train_epoch1"):
        return Checkpoint(imported.prefix, 0)
    loaded = _named(config, "load")
    return Checkpoint(loaded.prefix, 0) if loaded and start_epoch(config) else loaded


def start_epoch(config: Config) -> int | None:
    return None if config.typed_value("start_epoch") in (None, "auto") else config.count("start_epoch", 1)


def for_inference(config: Config) -> Checkpoint | None:
    if loaded := _named(config, "load"):
        return loaded if loaded.epoch else Checkpoint(loaded.prefix, config.get("load_epoch", int, 0))
    for key in ("load_epoch", "epoch"):
        if (epoch := config.get(key, int, 0)) > 0:
            return _of_epoch(config, epoch, key)
    if saved := saved_checkpoints(model_name(config)):
        return saved[-1]
    if config.get("allow_random_model_init", bool, False) or config.typed_value("preload_from_files"):
        return None
    raise UserError("There is no model to load. Train one first, name one with `load`, or set allow_random_model_init.")


def find(name: str | Path) -> Checkpoint:
    """By its prefix, or by one of its files."""
    is_prefix = Path(f"{name}.index").exists()
    prefix = str(name) if is_prefix else re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(name))
    index = Path(f"{prefix}.index")
    if not index.exists():
        raise UserError(f"There is no checkpoint {prefix}: the file {index} is missing.")
    # Sisyphus links checkpoints under names without a number.
    number = re.search(r"\.(\d+)\.index$", index.name) or re.search(r"\.(\d+)\.index$", index.resolve().name)
    return Checkpoint(Path(prefix), int(number[1]) if number else 0)


def _named(config: Config, key: str) -> Checkpoint | None:
    name = config.get(key, str | Path)
    with blame(Place.setting(key)):
        return find(name) if name else None


def _of_epoch(config: Config, epoch: int, key: str) -> Checkpoint:
    saved = {checkpoint.epoch: checkpoint for checkpoint in saved_checkpoints(model_name(config))}
    if epoch not in saved:
        message = f"There is no checkpoint of epoch {epoch} for the model {model_name(config)}. It has {list(saved)}."
        raise UserError(message, place=Place.setting(key))
    return saved[epoch]
