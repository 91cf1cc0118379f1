"""Runs a compiler, and caches what is built on first use."""

from __future__ import annotations

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from returnn_tf.errors import UserError, cause_of
from returnn_tf.files import require_writable


def call_compiler(
    arguments: Sequence[str], *, folder: Path | None = None, code: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs the user's C++ compiler, with `code` as its standard input."""
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    try:
        return subprocess.run(
            [*compiler, *arguments], cwd=folder, input=code, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UserError(
            f"Cannot run the C++ compiler {compiler[0]}: {error.strerror}. Install g++ or clang++, or set CXX."
        ) from None


def first_error(result: subprocess.CompletedProcess[str], words: Sequence[str] = ("error",)) -> str:
    """The first line with one of `words` that a failed compiler wrote, or else its last."""
    lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
    return next((line for line in lines if any(word in line for word in words)), lines[-1])


def cached_file(relative: Path, make: Callable[[Path], None]) -> Path:
    """That file of the cache. If it is missing, `make` gets its path and must write it."""
    if os.path.isfile(cached := _user_cache() / relative):
        return cached
    try:
        cached = cached if _is_writable(cached) else _temporary_cache() / relative
        if not cached.is_file():
            make(cached)
    except OSError as error:
        raise UserError(f"Cannot make {relative.name}: {cause_of(error)}. Set TMPDIR to a folder with room.") from None
    return cached


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "returnn_tf")


def _is_writable(file: Path) -> bool:
    if file.parts[0] == "~":  # this user has no home
        return False
    try:
        require_writable(file)
    except UserError:
        return False
    return True


def _temporary_cache() -> Path:
    folder = Path(tempfile.gettempdir(), f"returnn_tf-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # we would run whatever its owner puts there
        raise UserError(f"{folder} belongs to another user. Set XDG_CACHE_HOME to a folder that you can write.")
    return folder
