"""Libraries that only some datasets need."""

from __future__ import annotations

import importlib
from pathlib import Path
from typing import Any

from returnn_tf.errors import UserError


def import_extra(module: str, *, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise UserError(f"This needs the package {module} ({error}). {_how_to_install(extra)}") from None


def _how_to_install(extra: str) -> str:
    if (Path(__file__).parents[2] / "setup.cfg").is_file():
        return f'In the project\'s folder, run: pip install ".[{extra}]"'
    return f'Run: pip install "returnn-tf[{extra}]"'
