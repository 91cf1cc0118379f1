"""Finds top-level keys that look like misspelt settings.

Settings share one namespace with a config's own variables, so an unknown key is never an error.
"""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from returnn_tf.config.catalogue import KNOWN
from returnn_tf.config.locate import python_of

_LIKENESS = 0.87
_SHORTEST = 5  # shorter words are too often alike by chance


def misspelt_settings(files: Sequence[Path], overrides: Collection[str] = ()) -> Iterator[str]:
    """A warning for each key that is set, that nothing in the config reads, and that is nearly a setting."""
    places, read = dict.fromkeys(overrides, "++"), set()
    for file in files:
        if (tree := python_of(file)) is None:
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                read.add(node.id)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                read.update(re.findall(r"\w+", node.value))  # as in eval strings, and config.int("name")
        places |= {name.id: f"{file}:{name.lineno}: " for name in _assigned(tree)}
    for key, place in places.items():
        if key not in read and (setting := meant_setting(key)):
            yield f"{place}{key} is no setting, and nothing in the config reads it. Did you mean {setting}?"


def meant_setting(key: str) -> str | None:
    if key in KNOWN or key.isupper() or key.startswith("_"):
        return None
    scrambled = [name for name in sorted(KNOWN) if sorted(name) == sorted(key.lower())]
    for setting in scrambled or difflib.get_close_matches(key.lower(), KNOWN, n=1, cutoff=_LIKENESS):
        # A setting with a word or a number added, such as learning_rate_b, is a name of the config's own.
        if len(key) >= _SHORTEST and not re.fullmatch(rf"\w+_{setting}|{setting}(_\w+|\d+)", key):
            return setting
    return None


def _assigned(node: ast.AST) -> Iterator[ast.Name]:
    """The names that assignments outside functions and classes set."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.Assign, ast.AnnAssign)):
            yield from (n for n in ast.walk(child) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        elif not isinstance(child, (ast.FunctionDef, ast.ClassDef, ast.expr)):
            yield from _assigned(child)
