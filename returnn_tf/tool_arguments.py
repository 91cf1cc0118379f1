"""What the command lines of the tools that read a config have in common."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from typing import Any

from returnn_tf.config import Config
from returnn_tf.config.arguments import open_config
from returnn_tf.datasets.dump import is_dataset_argument
from returnn_tf.errors import UserError
from returnn_tf.log import start_logging


class ConfigToolParser(argparse.ArgumentParser):
    """Takes ++KEY VALUE anywhere among the arguments. The result has those words as `settings`."""

    def __init__(self, description: str | None) -> None:
        super().__init__(description=description, epilog="++KEY VALUE overrides any setting of the config.")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        own, settings, words = [], [], iter(sys.argv[1:] if args is None else args)
        for word in words:
            if not word.startswith("++"):
                own.append(word)
            elif "=" in word:
                settings.append(word)
            elif (value := next(words, None)) is not None:
                settings += [word, value]
            else:
                self.error(f"{word} needs a value")
        parsed, unknown = super().parse_known_args(own, namespace)
        parsed.settings = settings
        return parsed, unknown


def config_of_source(source: str, name: str, settings: Sequence[str]) -> Config:
    """The source is a config, or else a dataset, which becomes the setting `name`."""
    if not is_dataset_argument(source):
        return open_config([source, *settings])
    if settings:
        raise UserError(f"{settings[0]} overrides a setting of a config, but a dataset was given in place of one.")
    start_logging()
    return Config({name: source})
