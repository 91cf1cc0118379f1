"""RETURNN's `log` object."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from returnn_tf.config import Config


class Log:
    def init_by_config(self, config: Config) -> None:
        from returnn_tf.config.arguments import start_log_of  # which imports this package

        start_log_of(config)

    @property
    def v1(self) -> TextIO:
        """For `print(..., file=log.v1)`. Every level is shown."""
        return sys.stdout

    v2 = v3 = v4 = v5 = v1


log = Log()
