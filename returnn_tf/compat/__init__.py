"""RETURNN's Python names, for config code.

Once a config is loaded, `import returnn...` gives stand-in modules, filled from the table in `modules`.
"""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from returnn_tf.compat.modules import StandInFinder

if TYPE_CHECKING:
    from returnn_tf.config import Config

_active: Config | None = None


def activate(config: Config) -> None:
    global _active
    _active = config
    if not any(isinstance(finder, StandInFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, StandInFinder())


def active_config() -> Config | None:
    """The config that was loaded last."""
    return _active
