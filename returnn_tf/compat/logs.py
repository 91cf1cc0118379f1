"""RETURNN's `log` object."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TextIO

from returnn_tf.log import start_logging

if TYPE_CHECKING:
    from returnn_tf.config import Config


class Log:
    def init_by_config(self, config: Config) -> None:
        start_logging(config.list("log"), int(config.list("log_verbosity", [3])[0]))

    @property
    def v1(self) -> TextIO:
        """For `print(..., file=log.v1)`. Every level is shown."""
        return sys.stdout

    v2 = v3 = v4 = v5 = v1


log = Log()
