"""A bar on a terminal, and a plain line now and then everywhere else."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Callable

from tqdm import tqdm

from returnn_tf.log import log

SECONDS_BETWEEN_LINES = 30
_FORMAT = "{desc} {percentage:3.0f}% {bar:24} {elapsed}<{remaining}{postfix}"


class Progress:
    def __init__(self, label: str) -> None:
        self._label, self._last_line = label, time.monotonic()
        hidden = None if log.isEnabledFor(logging.INFO) else True  # None: unless this is a terminal
        self._bar = tqdm(total=1.0, desc=label, bar_format=_FORMAT, leave=False, file=sys.stdout, disable=hidden)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._bar.close()

    def show(self, share: float, status: Callable[[], str]) -> None:
        if not self._bar.disable:
            self._bar.set_postfix_str(status(), refresh=False)
            self._bar.update(min(share, 1.0) - self._bar.n)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            log.info(f"{self._label} {share:.0%} {status()}".rstrip())
