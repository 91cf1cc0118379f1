"""Reads the files of a corpus, zipped or not."""

from __future__ import annotations

import io
import zipfile
from functools import cached_property
from pathlib import Path

from returnn_tf.datasets.reading import open_bytes
from returnn_tf.errors import UserError, foreign_reader

MAX_MEMBER_BYTES = 2**31


class Archive:
    """A zip file or a folder."""

    def __init__(self, path: Path) -> None:
        with foreign_reader(f"Cannot read {path}"):
            self.path, self._is_folder = path, path.is_dir()
            if not self._is_folder:
                with path.open("rb") as file:
                    if not zipfile.is_zipfile(file):
                        raise UserError(f"{path} is not a zip file, or it is cut short.")

    @cached_property
    def _zip(self) -> zipfile.ZipFile:
        with foreign_reader(f"Cannot read {self.path}"):
            return zipfile.ZipFile(self.path)

    def names(self, suffix: str) -> list[str]:
        if self._is_folder:
            return [path.relative_to(self.path).as_posix() for path in self.path.rglob(f"*{suffix}")]
        return [name for name in self._zip.namelist() if name.endswith(suffix) and not name.startswith("__MACOSX/")]

    def open(self, name: str) -> io.BytesIO:
        if self._is_folder:
            with open_bytes(self.path / name) as file:
                return io.BytesIO(file.read())
        try:
            member = self._zip.getinfo(name)
        except KeyError:
            raise UserError(f"{self.path} has no file {name}.") from None
        if member.file_size > MAX_MEMBER_BYTES:
            raise UserError(f"{self.path / name} is larger than the limit of {MAX_MEMBER_BYTES} bytes.")
        with foreign_reader(f"Cannot read {self.path / name}"):
            return io.BytesIO(self._zip.read(member))
