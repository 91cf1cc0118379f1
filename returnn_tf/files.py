"""Writing files so that no reader, and no crash, ever sees half of one."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from returnn_tf.errors import UserError


class DamagedFile(UserError):
    """A file that was written once, and cannot be read back."""


def scratch_path(path: Path) -> Path:
    return path.with_name(f".{os.getpid()}.{path.name}")


def publish(scratch: Path, path: Path) -> None:
    """The content reaches the disk before the name does, so that a power cut leaves the old file or the new."""
    with scratch.open("rb") as file:
        os.fsync(file.fileno())
    os.replace(scratch, path)


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path beside `path`, which takes its place if the block ends well."""
    path = Path(path)
    scratch = scratch_path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        publish(scratch, path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if os.path.exists(scratch):
            scratch.unlink()


def write_text(path: str | Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def remove(*paths: Path) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise UserError(f"Cannot remove {path}: {error.strerror}.") from None
