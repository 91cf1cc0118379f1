"""RETURNN copies such files to a local disk. Here they are read where they are."""

from __future__ import annotations

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class CachedFile:
    filename: str | os.PathLike[str]

    def __fspath__(self) -> str:
        return os.fspath(self.filename)
