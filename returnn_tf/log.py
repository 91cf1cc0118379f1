"""The log: plain lines on standard output and in the config's `log` files."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from returnn_tf.errors import Place, UserError, cause_of
from returnn_tf.text import printable

log = logging.getLogger("returnn_tf")


class _Lines(logging.StreamHandler):
    """A log that cannot be written is no reason to lose a training. That is said once."""

    def __init__(self, stream: TextIO, prefix: str, *, owns_stream: bool) -> None:
        super().__init__(stream)
        self._prefix, self._owns_stream, self._has_failed = prefix, owns_stream, False

    def format(self, record: logging.LogRecord) -> str:
        return self._prefix + "\n".join(map(printable, super().format(record).split("\n")))

    def handleError(self, record: logging.LogRecord) -> None:
        if not isinstance(error := sys.exc_info()[1], OSError):
            super().handleError(record)
        elif not self._has_failed:
            self._has_failed = True
            with suppress(OSError):
                print(f"Warning: Cannot write the log {self.stream.name}: {cause_of(error)}.", file=sys.stderr)

    def close(self) -> None:
        if self._owns_stream:
            with suppress(OSError):
                self.stream.close()
        super().close()


def start_logging(files: Sequence[str] = (), verbosity: int = 3, prefix: str = "") -> None:
    """Verbosity 0 shows warnings only, 1 to 3 add progress and results, 4 and 5 add details."""
    for handler in log.handlers[:]:
        log.removeHandler(handler)
        handler.close()
    log.propagate = False
    log.setLevel(logging.WARNING if verbosity < 1 else logging.INFO if verbosity < 4 else logging.DEBUG)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a tag's letters
    log.addHandler(_Lines(sys.stdout, prefix, owns_stream=False))
    for file in files:
        if file == "stdout":
            continue
        try:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            log.addHandler(_Lines(open(file, "a", encoding="utf-8"), prefix, owns_stream=True))  # noqa: SIM115
        except OSError as error:
            raise UserError(f"Cannot write {file}: {error.strerror}.", place=Place.setting("log")) from None
