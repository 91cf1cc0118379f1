"""Finds the config line that an error is about.

Configs are programs, so the dicts that they make have no line numbers. After an error, we search the source for the
place where its chain of keys is written.
"""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from returnn_tf.errors import UserError

MAX_QUOTED_CHARACTERS = 160


@dataclass(frozen=True)
class _Key:
    """A key as it is written: literally, or as a pattern such as f"lstm{i}"."""

    pattern: str
    literal: bool
    line: int

    def matches(self, key: object) -> bool:
        return re.fullmatch(self.pattern, str(key)) is not None


def format_error(error: UserError, files: Sequence[Path]) -> str:
    """The whole message: file, line and place, then the line itself, then the fault and its mend."""
    if error.place is None:
        return str(error)
    found = [
        (fit, rank, chain[-1].line)
        for rank, file in enumerate(files)
        for chain in _chains_in(file)
        if (fit := _match(chain, error.place.keys, error.option))
    ]
    if not found:
        return f"{files[-1]}: {error.heading}\n{error.message}" if files else str(error)
    _, rank, line = max(found)  # among equals the last, as it replaces the others
    text = _lines_of(files[rank])[line - 1].strip()
    quoted = text if len(text) <= MAX_QUOTED_CHARACTERS else f"{text[:MAX_QUOTED_CHARACTERS]} ..."
    return f"{files[rank]}:{line}: {error.heading}\n    {quoted}\n{error.message}"


def python_of(file: Path) -> ast.Module | None:
    """None for a config of another format."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(_content_of(file))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _content_of(file: Path) -> bytes:
    """Nothing, if the config was a pipe or is gone by now."""
    return file.read_bytes() if os.path.isfile(file) else b""


def _lines_of(file: Path) -> list[str]:
    return [line.decode("utf-8-sig", "replace") for line in _content_of(file).splitlines()]


def _chains_in(file: Path) -> Iterator[tuple[_Key, ...]]:
    """JSON and line configs that are no Python tell only the key that each line starts with."""
    if tree := python_of(file):
        yield from _written_chains(tree)
        return
    for number, line in enumerate(_lines_of(file), 1):
        if found := re.match(r'\s*(?:"([^"]+)"\s*:|(\w+)\s)', line):
            yield (_Key(re.escape(found[1] or found[2]), True, number),)


def _match(chain: Sequence[_Key], keys: Sequence[str], option: str | None) -> tuple[int, float] | None:
    """If the chain could lead to the place, to its option, or to something around it: how deep, and how well."""
    if option and chain[-1].matches(option):
        for layer in (chain[:-1], chain[:-2]):  # it may lie in a dict such as loss_opts
            if layer and layer[-1].matches(keys[-1]):
                return len(keys), _fit(layer, keys)
    depth = next((depth for depth in range(len(keys), 0, -1) if chain[-1].matches(keys[depth - 1])), 0)
    return (depth, _fit(chain, keys[:depth])) if depth else None


def _fit(chain: Sequence[_Key], wanted: Sequence[str]) -> float:
    """Counts the keys that agree, from the innermost outwards, less those written that do not."""
    score, remaining = 0.0, list(wanted)
    for key in reversed(chain):
        if remaining and key.matches(remaining[-1]):
            score += 1 if key.literal else 0.5
            remaining.pop()
        else:
            score -= 0.25
    return score


def _written_chains(tree: ast.AST) -> Iterator[tuple[_Key, ...]]:
    """Each key in the source, after the keys that it is nested in."""
    pending: list[tuple[ast.AST, tuple[_Key, ...]]] = [(tree, ())]
    while pending:
        node, outer = pending.pop()
        entries: list[tuple[tuple[_Key, ...], ast.AST]]
        if isinstance(node, ast.Dict):
            entries = [(_as_keys(key), value) for key, value in zip(node.keys, node.values, strict=True)]
        elif isinstance(node, ast.Assign):
            entries = [(_target_keys(node.targets[0]), node.value)]
        elif isinstance(node, ast.FunctionDef) and node.col_offset == 0:
            yield (_Key(re.escape(node.name), True, node.lineno),)
            entries = [((), child) for child in node.body]
        elif isinstance(node, ast.keyword) and node.arg:
            entries = [((_Key(re.escape(node.arg), True, node.lineno),), node.value)]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "update":
            pending += [(part, outer + _target_keys(node.func.value)) for part in (*node.args, *node.keywords)]
            continue
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            # As in add_layer("name", ...). That the first string is a layer's name is only a guess.
            names = [replace(key, literal=False) for argument in node.value.args for key in _as_keys(argument)]
            entries = [(tuple(names[:1]), node.value)]
        else:
            entries = [((), child) for child in ast.iter_child_nodes(node)]
        for keys, value in entries:
            if keys:
                yield outer + keys
            pending.append((value, outer + keys))


def _target_keys(target: ast.AST) -> tuple[_Key, ...]:
    if isinstance(target, ast.Subscript):
        return _target_keys(target.value) + _as_keys(target.slice)
    return (_Key(re.escape(target.id), True, target.lineno),) if isinstance(target, ast.Name) else ()


def _as_keys(node: ast.AST | None) -> tuple[_Key, ...]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return (_Key(re.escape(node.value), True, node.lineno),)
    if isinstance(node, (ast.JoinedStr, ast.BinOp, ast.Call)) and (pattern := _pattern(node)).replace(".*", ""):
        return (_Key(pattern, False, node.lineno),)
    return ()


def _pattern(node: ast.AST) -> str:
    """A regular expression for the strings that an f-string, `format`, `%` or `+` can give."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return ".*".join(map(re.escape, re.split(r"%\d*[sdi]|\{.*?\}", node.value)))
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_pattern, node.values))
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "format":
        return _pattern(node.func.value)
    if isinstance(node, ast.BinOp):
        return _pattern(node.left) + ("" if isinstance(node.op, ast.Mod) else _pattern(node.right))
    return ".*"
