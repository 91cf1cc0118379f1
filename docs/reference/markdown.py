"""Pieces of Markdown that all reference pages use."""

from __future__ import annotations

from collections.abc import Iterable, Sequence


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def literal(value: object) -> str:
    """A default, as a config writes it."""
    return "" if value is None else f"`{value!r}`".replace("'", '"')


def table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
