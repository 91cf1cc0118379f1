"""commands.md, from the table of commands and from the tools' parsers."""

from __future__ import annotations

import argparse
from collections.abc import Iterator

from reference.markdown import literal, quoted, table
from returnn_tf.commands import COMMANDS, SHORTHANDS, Command
from returnn_tf.toolbox import load_tool, tool_names

_HEADING = ("Argument", "Default", "Meaning")
_PAGES = {
    "check": "checking.md#check",
    "draw": "checking.md#draw",
    "profile": "profiling.md",
    "launch": "devices.md",
    "export": "export.md",
    "tool": "tools.md",
}
_RENAMED = ", ".join(f"`{flag}` for `++{key}`" for flag, key in SHORTHANDS.items() if flag != f"--{key}")
INTRODUCTION = f"""\
# Commands

`returnn-tf CONFIG... [++KEY VALUE]...` runs the config's [task](training.md#tasks). In a checkout, `python rnn.py` is
the same as `returnn-tf`, for the commands below too.

| Exit status | Meaning |
|---|---|
| 0 | Success |
| 1 | A mistake in a config, a file or an argument, with one message on standard error |
| 2 | No arguments at all, or arguments that a tool does not take |
| 128 + N | The signal N stopped it, such as 130 after Ctrl-C |

## Configs

| A config is | If it |
|---|---|
| Python | Starts with `#!`, or is named `*.py` |
| JSON, with comments | Starts with `{{`, `//` or `/*` |
| Lines of `key value`. Commas make a list, and `include FILE` reads another config | Is anything else |

Later configs override earlier ones. `++KEY VALUE`, or `++KEY=VALUE`, overrides any [setting](settings.md), and the
config's code sees it as it runs, as in `config.int("KEY")`. If the config gives the key a value that is no string,
VALUE is a Python expression. Otherwise it is read as the type that the setting takes.

Some settings also have RETURNN's flags:
{quoted(flag for flag, key in SHORTHANDS.items() if flag == f"--{key}")},
and {_RENAMED}."""


def page() -> list[str]:
    commands = (paragraph for name, command in COMMANDS.items() for paragraph in _command(name, command))
    tools = (paragraph for name in tool_names() for paragraph in _tool(name, load_tool(name).parser))
    return [INTRODUCTION, *commands, *tools]


def _command(name: str, command: Command) -> Iterator[str]:
    yield f"## {name}"
    yield f"`returnn-tf {name} {command.arguments}`"
    yield f"{command.purpose} ([more]({_PAGES[name]}))."
    rows = [
        (f"`{flag} {value}`" if value else f"`{flag}`", f"`{default}`" if default else "", meaning)
        for flag, (value, meaning, default) in command.flags.items()
    ]
    if rows:
        yield table(_HEADING, rows)


def _tool(name: str, parser: argparse.ArgumentParser) -> Iterator[str]:
    yield f"### {name}"
    yield parser.description or ""
    yield table(_HEADING, [_argument(action) for action in parser._actions if action.dest != "help"])


def _argument(action: argparse.Action) -> tuple[str, str, str]:
    names = quoted(action.option_strings or [action.dest.upper()])
    names += f" {' or '.join(f'`{choice}`' for choice in action.choices)}" if action.choices else ""
    words = (action.help or "").replace("%%", "%").replace("*", r"\*")
    is_bare = action.nargs == 0 or action.default in ([], (), "")
    default = "required" if action.required else "" if is_bare else literal(_plain(action.default))
    return names, default, words[:1].upper() + words[1:]


def _plain(value: object) -> object:
    return value if value is None or isinstance(value, int | float) else str(value)
