"""Writing files so that no reader, and no crash, ever sees half of one."""

from __future__ import annotations

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from returnn_tf.errors import UserError, cause_of


class DamagedFile(UserError):
    """A file that was written once, and cannot be read back."""


def scratch_path(path: Path) -> Path:
    """The process's id would not do: containers that share a folder often have the same."""
    return path.parent / f".{secrets.randbits(48)}.{path.name}"


def publish(scratch: Path, path: Path) -> None:
    """The content reaches the disk before the name does, so that a power cut leaves the old file or the new."""
    with scratch.open("rb") as file:
        os.fsync(file.fileno())
    os.replace(scratch, path)


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place if the block ends well."""
    path = Path(path)
    with _scratch_for(path) as scratch:
        yield scratch
        if _is_stream(path):
            with scratch.open("rb") as content, path.open("ab") as stream:
                shutil.copyfileobj(content, stream)
        else:
            publish(scratch, path)


def require_writable(path: str | Path) -> None:
    """For a task that writes only after long work."""
    with _scratch_for(Path(path)) as scratch:
        scratch.write_bytes(b"a full disk has no room for this")


def require_new(path: str | Path, mend: str = "name another file") -> None:
    """The same, where an earlier result must not be replaced."""
    if os.path.isfile(path) and not _is_stream(Path(path)):
        raise UserError(f"{path} exists. Remove it, or {mend}.")
    require_writable(path)


@contextmanager
def _scratch_for(path: Path) -> Iterator[Path]:
    try:
        if path.is_dir():
            raise IsADirectoryError(errno.EISDIR, path)
        scratch = scratch_path(Path(tempfile.gettempdir(), path.name) if _is_stream(path) else path)
        if not scratch.parent.exists():
            scratch.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
        finally:
            if os.path.exists(scratch):
                scratch.unlink()
    except OSError as error:
        raise UserError(f"Cannot write {path}: {cause_of(error)}.") from error


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which must not be replaced by a file."""
    return path.is_fifo() or path.is_char_device() or str(path).startswith(("/dev/std", "/dev/fd/"))


def write_text(path: str | Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def remove(*paths: Path) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"Cannot remove {path}: {error.strerror}.") from None
