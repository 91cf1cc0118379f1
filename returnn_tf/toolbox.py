"""`returnn-tf tool NAME`: the scripts of tools/, for an installation that has no checkout.

Each script has its flags in `parser`, and runs as `main(arguments)`.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Sequence
from types import ModuleType

from returnn_tf.errors import UserError, suggest

_PACKAGE = "returnn_tf.tools"


def tool_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(importlib.import_module(_PACKAGE).__path__))


def load_tool(name: str) -> ModuleType:
    if name not in tool_names():
        raise UserError(f"There is no tool {name!r}. {suggest(name, tool_names())}")
    tool = importlib.import_module(f"{_PACKAGE}.{name}")
    tool.parser.prog = f"returnn-tf tool {name}"
    return tool


def run_tool(arguments: Sequence[str]) -> None:
    if arguments and arguments[0] not in ("-h", "--help"):
        load_tool(arguments[0]).main(arguments[1:])
        return
    print("usage: returnn-tf tool NAME [ARGUMENT]...\n\nAfter a name, --help lists that tool's arguments.")
    for name in tool_names():
        print(f"  {name}\n      {load_tool(name).parser.description}")
