"""Reads a command line: config files, `++KEY VALUE`, and a command's own flags."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from returnn_tf.commands import SHORTHANDS, USAGE
from returnn_tf.config.loading import load_config
from returnn_tf.config.settings import Config
from returnn_tf.errors import UserError, suggest
from returnn_tf.log import start_logging


def open_config(arguments: Sequence[str]) -> Config:
    """Loads the files and settings that the arguments name, and starts the log that they ask for."""
    config = load_config(*parse(arguments))
    start_log_of(config)
    return config


def start_log_of(config: Config) -> None:
    files = config.get("log", str | Path | Sequence[str | Path], ())
    levels = config.get("log_verbosity", int | Sequence[int], 3)  # of RETURNN's list, one for each file, the first
    files = [files] if isinstance(files, str | Path) else files
    start_logging([str(file) for file in files if file], levels if isinstance(levels, int) else [*levels, 3][0])


def take_flags(arguments: Sequence[str], defaults: Mapping[str, str | bool | None]) -> tuple[dict[str, Any], list[str]]:
    """Takes a command's own flags, such as {"--format": None}, from the arguments. One that is False has no value."""
    flags, others, remaining = dict(defaults), [], list(arguments)
    while remaining:
        word = remaining.pop(0)
        flag, equals, value = word.partition("=")
        if flag not in defaults:
            _refuse_unknown(flag, [*defaults, *SHORTHANDS])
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


def parse(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The config files, and the settings that override them."""
    files, overrides = [], {}
    remaining = list(arguments)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith(("++", "--")):
            files.append(word)
            continue
        flag, equals, value = word.partition("=")
        _refuse_unknown(flag, SHORTHANDS)
        if flag == "++":
            raise UserError("++ needs the name of a setting, with no space between, as in ++task search.")
        value = value if equals else _value_of(flag, remaining)
        overrides[SHORTHANDS.get(flag, flag[2:])] = value[1:] if value.startswith("+-") else value
    if not files:
        raise UserError(f"No config file was given.\n{USAGE}")
    return files, overrides
