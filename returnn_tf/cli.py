"""The command line: `rnn.py CONFIG... [++key value]...`, also installed as `returnn-tf`."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from returnn_tf import compat
from returnn_tf.config import Config, load_config
from returnn_tf.config.locate import format_error
from returnn_tf.errors import UserError, closest, suggest
from returnn_tf.log import start_logging

USAGE = """\
usage: returnn-tf CONFIG... [++KEY VALUE]...
       returnn-tf check CONFIG... [++KEY VALUE]...
       returnn-tf draw CONFIG... [PICTURE.svg] [++KEY VALUE]...

Runs the config's task: train (the default), eval, forward, search or initialize_model.
`check` finds mistakes in the network and lists its layers. `draw` writes a picture of it. Neither reads data.
Later configs override earlier ones, and ++KEY VALUE overrides any setting.
"""

# RETURNN's shorthands for ++KEY.
_FLAGS = {
    "--task": "task",
    "--load": "load",
    "--epoch": "epoch",
    "--device": "device",
    "--model": "model",
    "--log": "log",
    "--verbose": "log_verbosity",
    "--batch_size": "batch_size",
    "--num_epochs": "num_epochs",
    "--learning_rate": "learning_rate",
    "--output_file": "output_file",
}
_COMMANDS = ("check", "draw")
_INTERRUPTED = 130


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or {"-h", "--help"} & set(arguments):
        print(USAGE, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    return guarded(lambda: _run(arguments))


def guarded(action: Callable[[], None]) -> int:
    """Runs a command, and returns its exit status. A user's mistake ends as one message."""
    try:
        action()
    except UserError as error:
        config = compat.active_config()
        print(format_error(error, config.files if config else ()), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    return 0


def open_config(arguments: Sequence[str]) -> Config:
    """Loads the files and settings that the arguments name, and starts the log that they ask for."""
    config = load_config(*_parse(arguments))
    start_logging(config.list("log"), int(config.list("log_verbosity", [3])[0]))
    return config


def _run(arguments: Sequence[str]) -> None:
    first = arguments[0]
    if first not in _COMMANDS and not Path(first).exists() and (meant := closest(first, _COMMANDS)):
        raise UserError(f"There is no config {first}. Did you mean the command {meant!r}?")
    if first in _COMMANDS:
        _inspect(first, arguments[1:])
    else:
        from returnn_tf.engine import run_task

        run_task(open_config(arguments))


def _inspect(command: str, arguments: Sequence[str]) -> None:
    gc.disable()  # nearly all objects live to the end, and looking for garbage would take a tenth of the time
    try:
        from returnn_tf import inspection

        getattr(inspection, command)(*_parse(arguments))
    finally:
        gc.enable()


def _parse(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    files, overrides = [], {}
    remaining = list(arguments)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(("++", "--")):
            files.append(word)
            continue
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and flag not in _FLAGS:
            raise UserError(
                f"There is no flag {flag}. {suggest(flag, _FLAGS)} Any setting can be given as ++KEY VALUE."
            )
        if not equals:
            if not remaining:
                raise UserError(f"{flag} needs a value.")
            value = remaining.pop(0)
        overrides[_FLAGS.get(flag, flag[2:])] = value[1:] if value.startswith("+-") else value
    if not files:
        raise UserError(f"No config file was given.\n{USAGE.splitlines()[0]}")
    return files, overrides
