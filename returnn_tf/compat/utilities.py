"""RETURNN's small helpers in plain Python, which configs call while they load."""

from __future__ import annotations

import operator
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PY3 = True


@dataclass(frozen=True)
class WrapEpochValue:
    """A value in a network dict that is a function of the epoch. It stays as it is once pretraining is over."""

    func: Callable[..., Any]

    def get_value(self, epoch: int) -> Any:
        return self.func(epoch=epoch)


def with_epoch_values(given: Any, epoch: int) -> Any:
    """What holds no WrapEpochValue is not copied."""
    if isinstance(given, WrapEpochValue):
        return given.get_value(epoch)
    if type(given) not in (dict, list, tuple):
        return given
    old = list(given.values() if isinstance(given, dict) else given)
    new = [with_epoch_values(item, epoch) for item in old]
    if all(map(operator.is_, old, new)):
        return given
    return dict(zip(given, new, strict=True)) if isinstance(given, dict) else type(given)(new)


def cleanup_env_var_path(env_var: str, path_prefix: str) -> None:
    """Takes a folder, and those within it, out of a list such as LD_LIBRARY_PATH."""
    if env_var in os.environ:
        folders = os.environ[env_var].split(":")
        os.environ[env_var] = ":".join(name for name in folders if not Path(name).is_relative_to(path_prefix))


def cf(filename: str) -> str:
    """The local copy that the cache manager makes of a file. Without that program, the file itself."""
    if shutil.which("cf") is None:
        return filename
    answer = subprocess.run(["cf", filename], stdout=subprocess.PIPE, text=True, check=False).stdout.strip()
    return answer if os.path.exists(answer) else filename


def load_txt_vector(filename: str) -> list[float]:
    return [float(number) for number in Path(filename).read_text(encoding="utf-8").split()]


def as_text(text: str | bytes) -> str:
    return text.decode() if isinstance(text, bytes) else text
