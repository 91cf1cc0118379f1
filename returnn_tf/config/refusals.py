"""Settings of RETURNN that would change a result, and that are refused rather than ignored."""

from __future__ import annotations

from collections.abc import Sized
from numbers import Real

from returnn_tf.config import Config
from returnn_tf.config.catalogue import REFUSED_BY_TASK
from returnn_tf.errors import Place, UserError


def refused_settings(config: Config, task: str) -> list[str]:
    return [key for key in REFUSED_BY_TASK.get(task, ()) if not _is_off(config.typed_value(key))]


def refuse_unsupported(config: Config, task: str) -> None:
    if keys := refused_settings(config, task):
        message = f"RETURNN has the setting {keys[0]}, but it is not supported here. Remove it."
        raise UserError(message, place=Place.setting(keys[0]))


def _is_off(value: object) -> bool:
    """Values from the command line and from line configs are still text."""
    if isinstance(value, str):
        try:
            return float(value) == 0
        except ValueError:
            return value.lower() in ("", "auto", "false", "no", "none")
    if isinstance(value, Real):
        return value == 0
    return value is None or (isinstance(value, Sized) and len(value) == 0)
