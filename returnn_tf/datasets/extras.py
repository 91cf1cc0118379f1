"""Libraries that only some datasets need."""

from __future__ import annotations

import importlib
from typing import Any

from returnn_tf.errors import UserError


def import_extra(module: str, *, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        command = f'pip install ".[{extra}]"'
        raise UserError(f"This needs the package {module} ({error}). In the project's folder, run: {command}") from None
