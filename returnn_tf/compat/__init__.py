"""RETURNN's Python names, for config code.

A config runs with builtins of its own (`importing`), under which RETURNN's modules are stand-ins (`modules`) and
TensorFlow has its old names too (`tf1`). The rest of the process sees neither.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from returnn_tf.config import Config

_active: Config | None = None


def activate(config: Config) -> None:
    global _active
    _active = config


def active_config() -> Config | None:
    """The config that was loaded last."""
    return _active
