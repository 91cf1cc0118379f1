"""Finds the config line that an error is about.

Configs are programs, so the dicts that they make have no line numbers. After an error, we search the source for the
place where its chain of keys is written.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from returnn_tf.errors import UserError

MAX_QUOTED_CHARACTERS = 160


@dataclass(frozen=True)
class _Key:
    """A key as it is written: literally, or as a pattern such as f"lstm{i}"."""

    pattern: str
    literal: bool
    line: int


def format_error(error: UserError, files: Sequence[Path]) -> str:
    """The whole message: file, line and place, then the line itself, then the fault and its mend."""
    if error.place is None:
        return str(error)
    option = (error.option,) if error.option else ()
    found = [(*match, rank) for rank, file in enumerate(files) for match in _matches(file, error.place.keys, option)]
    if not found:
        return f"{files[-1]}: {error.heading}\n{error.message}" if files else str(error)
    _, line, rank = max(found, key=lambda match: (match[0], match[2], match[1]))
    text = files[rank].read_text(encoding="utf-8-sig", errors="replace").split("\n")[line - 1].strip()
    quoted = text if len(text) <= MAX_QUOTED_CHARACTERS else f"{text[:MAX_QUOTED_CHARACTERS]} ..."
    return f"{files[rank]}:{line}: {error.heading}\n    {quoted}\n{error.message}"


def _matches(file: Path, keys: tuple[str, ...], option: tuple[str, ...]) -> Iterator[tuple[tuple[float, ...], int]]:
    """Yields (how well it fits, line) for each written key that could be the place or something around it."""
    for chain in _written_chains(ast.parse(file.read_bytes())):
        wanted = [*keys, *option]
        while wanted and not re.fullmatch(chain[-1].pattern, wanted[-1]):
            wanted.pop()
        depth = len(wanted)
        fit = _fit(chain, wanted)
        # The name of an option says little unless the layer's name stands before it.
        if depth and (depth <= len(keys) or (len(chain) > 1 and re.fullmatch(chain[-2].pattern, keys[-1]))):
            yield (depth, fit), chain[-1].line


def _fit(chain: Sequence[_Key], wanted: Sequence[str]) -> float:
    """Counts the keys that agree, from the innermost outwards, less those written that do not."""
    score, remaining = 0.0, list(wanted)
    for key in reversed(chain):
        if remaining and re.fullmatch(key.pattern, remaining[-1]):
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
        elif isinstance(node, ast.keyword) and node.arg:
            entries = [((_Key(re.escape(node.arg), True, node.lineno),), node.value)]
        else:
            entries = [((), child) for child in ast.iter_child_nodes(node)]
        for keys, value in entries:
            yield from (outer + keys[: i + 1] for i in range(len(keys)))
            pending.append((value, outer + keys))


def _target_keys(target: ast.AST) -> tuple[_Key, ...]:
    if isinstance(target, ast.Subscript):
        return _target_keys(target.value) + _as_keys(target.slice)
    return (_Key(re.escape(target.id), True, target.lineno),) if isinstance(target, ast.Name) else ()


def _as_keys(node: ast.AST | None) -> tuple[_Key, ...]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return (_Key(re.escape(node.value), True, node.lineno),)
    if isinstance(node, (ast.JoinedStr, ast.BinOp)) and (pattern := _pattern(node)).replace(".*", ""):
        return (_Key(pattern, False, node.lineno),)
    return ()


def _pattern(node: ast.AST) -> str:
    """A regular expression for the strings that an f-string, `%` or `+` can give."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        return ".*".join(map(re.escape, re.split(r"%\d*[sdi]", node.value)))
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_pattern, node.values))
    if isinstance(node, ast.BinOp):
        return _pattern(node.left) + ("" if isinstance(node.op, ast.Mod) else _pattern(node.right))
    return ".*"
