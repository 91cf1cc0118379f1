"""The command line: `rnn.py CONFIG... [++key value]...`, also installed as `returnn-tf`."""

from __future__ import annotations

import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from returnn_tf import compat
from returnn_tf.allocator import keep_freed_memory
from returnn_tf.config import Config, load_config
from returnn_tf.config.locate import format_error
from returnn_tf.errors import UserError, closest, suggest
from returnn_tf.log import start_logging
from returnn_tf.quick_import import hurry_tensorflow, without_garbage_collection


class Command(NamedTuple):
    function: str  # as "module:name". It is imported when it is called, with the arguments after the command's name
    arguments: str
    purpose: str


COMMANDS = {
    "check": Command("returnn_tf.cli:_check", "CONFIG...", "Finds mistakes in the network, and lists its layers"),
    "draw": Command("returnn_tf.cli:_draw", "CONFIG... [PICTURE.svg]", "Writes a picture of the network"),
    "profile": Command("returnn_tf.cli:_profile", "CONFIG... [--batches N]", "Shows where the time of the task goes"),
    "launch": Command("returnn_tf.cluster.launch:launch", "-n N CONFIG...", "Runs the task on N local workers"),
    "export": Command(
        "returnn_tf.export.portable.command:export",
        "CONFIG... --format savedmodel|onnx [--output PATH] [--layer NAME,...]\n"
        "           [--search | --streaming | --steps] [--verify_on DATASET]",
        "Writes the model with its weights, for other programs to run",
    ),
    "tool": Command("returnn_tf.toolbox:run_tool", "NAME [ARGUMENT]...", "Runs a script of tools/, or lists them"),
}

USAGE = "\n".join(
    [
        "usage: returnn-tf CONFIG... [++KEY VALUE]...",
        *(f"       returnn-tf {name} {command.arguments}" for name, command in COMMANDS.items()),
        "",
        "Without a command, runs the config's task: train (the default), eval, forward, search or initialize_model.",
        *(f"  {name:8} {command.purpose}" for name, command in COMMANDS.items()),
        "Later configs override earlier ones, and ++KEY VALUE after CONFIG overrides any setting.\n",
    ]
)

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
_INTERRUPTED = 130


def main() -> int:
    arguments = sys.argv[1:]
    if not arguments or ({"-h", "--help"} & set(arguments) and arguments[0] != "tool"):  # a tool has its own help
        print(USAGE, end="", file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    return guarded(lambda: _run(arguments))


def guarded(action: Callable[[], None]) -> int:
    """Runs a command, and returns its exit status. A user's mistake ends as one message."""
    hurry_tensorflow()
    keep_freed_memory()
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


def take_flags(arguments: Sequence[str], defaults: Mapping[str, str | bool | None]) -> tuple[dict[str, Any], list[str]]:
    """Takes a command's own flags, such as {"--format": None}, from the arguments. One that is False has no value."""
    flags, others, remaining = dict(defaults), [], list(arguments)
    while remaining:
        word = remaining.pop(0)
        flag, equals, value = word.partition("=")
        if flag not in defaults:
            _refuse_unknown(flag, [*defaults, *_FLAGS])
            has_value = word.startswith(("++", "--")) and not equals and remaining
            others += [word, remaining.pop(0)] if has_value else [word]
        elif defaults[flag] is not False:
            flags[flag] = value if equals else _value_of(flag, remaining)
        elif equals:
            raise UserError(f"{flag} takes no value.")
        else:
            flags[flag] = True
    return flags, others


def _refuse_unknown(flag: str, known: Collection[str]) -> None:
    if flag.startswith("--") and flag not in known:
        raise UserError(f"There is no flag {flag}. {suggest(flag, known)} Any setting can be given as ++KEY VALUE.")


def _value_of(flag: str, remaining: list[str]) -> str:
    if not remaining:
        raise UserError(f"{flag} needs a value.")
    return remaining.pop(0)


def _run(arguments: Sequence[str]) -> None:
    first = arguments[0]
    if first not in COMMANDS and not Path(first).exists() and (meant := closest(first, COMMANDS)):
        raise UserError(f"There is no config {first}. Did you mean the command {meant!r}?")
    if first in COMMANDS:
        pkgutil.resolve_name(COMMANDS[first].function)(arguments[1:])
    else:
        from returnn_tf.engine import run_task

        run_task(open_config(arguments))


def _inspect(command: str, arguments: Sequence[str]) -> None:
    with without_garbage_collection():
        from returnn_tf import inspection

        getattr(inspection, command)(*_parse(arguments))


_check, _draw = partial(_inspect, "check"), partial(_inspect, "draw")


def _profile(arguments: Sequence[str]) -> None:
    from returnn_tf.inspection.profile import profile

    flags, others = take_flags(arguments, {"--batches": "20"})
    if not flags["--batches"].isdecimal() or int(flags["--batches"]) < 1:
        raise UserError(f"--batches must be a whole number from 1 up, not {flags['--batches']!r}.")
    config = load_config(*_parse(others))
    start_logging()  # the config's log files belong to the real run
    print(profile(config, int(flags["--batches"])))


def _parse(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    files, overrides = [], {}
    remaining = list(arguments)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(("++", "--")):
            files.append(word)
            continue
        flag, equals, value = word.partition("=")
        _refuse_unknown(flag, _FLAGS)
        value = value if equals else _value_of(flag, remaining)
        overrides[_FLAGS.get(flag, flag[2:])] = value[1:] if value.startswith("+-") else value
    if not files:
        raise UserError(f"No config file was given.\n{USAGE.splitlines()[0]}")
    return files, overrides
