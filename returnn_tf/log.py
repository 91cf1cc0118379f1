"""The log: plain lines on standard output and in the config's `log` files."""

from __future__ import annotations

import io
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from returnn_tf.errors import Place, UserError

log = logging.getLogger("returnn_tf")


def start_logging(files: Sequence[str] = (), verbosity: int = 3) -> None:
    """Verbosity 0 shows warnings only, 1 to 3 add progress and results, 4 and 5 add details."""
    for handler in log.handlers[:]:
        log.removeHandler(handler)
        handler.close()
    log.propagate = False
    log.setLevel(logging.WARNING if verbosity < 1 else logging.INFO if verbosity < 4 else logging.DEBUG)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a tag's letters
    log.addHandler(logging.StreamHandler(sys.stdout))
    for file in files:
        if file == "stdout":
            continue
        try:
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            log.addHandler(logging.FileHandler(file, encoding="utf-8", errors="backslashreplace"))
        except OSError as error:
            raise UserError(f"Cannot write {file}: {error.strerror}.", place=Place.setting("log")) from None
