"""Files that give the length of each sequence, so that sorting need not read the data."""

from __future__ import annotations

from returnn_tf.datasets.reading import FileName, existing_file, read_dict
from returnn_tf.errors import UserError


class LengthFile:
    """A dict that has for each tag a number, or numbers by key."""

    def __init__(self, name: FileName, key: str = "data") -> None:
        self._path, self._key = existing_file(name), key
        self._table = read_dict(self._path)

    def length(self, tag: str) -> int:
        length = self._table.get(tag)
        length = length.get(self._key) if isinstance(length, dict) else length
        if not isinstance(length, (int, float)) or not 0 <= length < 2**31:
            raise UserError(f"{self._path} gives no length for the tag {tag!r}.")
        return int(length)
