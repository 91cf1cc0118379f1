"""Axis descriptions: how a config names axes, by Dim, by position or by a string such as "T" or "static:0"."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence

from returnn_tf.errors import UserError, suggest
from returnn_tf.tensor.data import Data
from returnn_tf.tensor.dim import Dim

Axis = Dim | str | int
Axes = Dim | str | int | Sequence[Dim | str | int]

_GROUPS: dict[str, Callable[[Data], Iterable[Dim | None]]] = {
    "b": lambda data: [data.batch],
    "t": lambda data: [data.time],
    "f": lambda data: [data.feature],
    "bt": lambda data: [data.batch, data.time],
    "all": lambda data: data.axes,
    "spatial": lambda data: data.spatial,
    "static": lambda data: [dim for dim in data.own_axes if not dim.dynamic],
    "dynamic": lambda data: [dim for dim in data.own_axes if dim.dynamic],
    "except_batch": lambda data: data.own_axes,
    "except_time": lambda data: [dim for dim in data.own_axes if dim != data.time],
    "except_feature": lambda data: [dim for dim in data.own_axes if dim != data.feature],
    "spatial_except_time": lambda data: [dim for dim in data.spatial if dim != data.time],
}
_ALIASES = {"batch": "b", "time": "t", "feature": "f", "non_spatial": "f", "*": "all", "s": "spatial", "dyn": "dynamic"}


def find_axes(data: Data, description: Axes | None) -> tuple[Dim, ...]:
    """The axes that a description names, in its order."""
    if description is None:
        return ()
    if isinstance(description, Dim):
        return (_by_dim(data, description),)
    if isinstance(description, int):
        return (_by_position(data, data.axes, description, description),)
    if isinstance(description, str):
        return _by_text(data, description)
    return tuple(dict.fromkeys(dim for part in description for dim in find_axes(data, part)))


def find_axis(data: Data, description: Axes) -> Dim:
    found = find_axes(data, description)
    if len(found) != 1:
        raise UserError(f"{description!r} names {len(found)} axes of {data}, but exactly one is needed here.")
    return found[0]


def counts_positions(description: Axes | None) -> bool:
    """Whether the description depends on the order of axes, as "spatial:1" does."""
    if isinstance(description, str):
        return bool(re.match(r"(s|spatial|static|dyn|dynamic):", description.lower()))
    return isinstance(description, Sequence) and any(map(counts_positions, description))


def _by_dim(data: Data, wanted: Dim) -> Dim:
    if wanted in data.dims:
        return wanted
    # Arithmetic can spell one axis in several ways, as a + a and 2 * a.
    sized = [dim for dim in data.own_axes if dim.size == wanted.size and not (dim.declared and wanted.declared)]
    if len(sized) == 1 and (not wanted.dynamic or sized[0].origin == wanted.origin):
        return sized[0]
    raise UserError(f"There is no axis {wanted} in {list(data.axes)}.")


def _by_position(data: Data, among: Sequence[Dim], position: int, description: Axis) -> Dim:
    if not -len(among) <= position < len(among):
        raise UserError(f"There is no axis {description!r} in {data}: it has {len(among)} such axes.")
    return among[position]


def _by_text(data: Data, text: str) -> tuple[Dim, ...]:
    if "|" in text:
        return find_axes(data, text.split("|"))
    optional = text.endswith("?")
    found = _matches(data, text.removesuffix("?"))
    if None in found and not optional:
        raise UserError(f"There is no axis {text!r} in {data}. Its axes are {list(data.axes)}.")
    return tuple(dim for dim in found if dim is not None)


def _matches(data: Data, text: str) -> Sequence[Dim | None]:
    head, colon, tail = text.partition(":")
    head = _ALIASES.get(head.lower(), head.lower())
    if head in ("stag", "stag-single"):
        position, _, name = tail.partition(":") if head == "stag-single" else ("", "", tail)
        named = [dim for dim in data.own_axes if name.lower() in dim.name.lower()]
        named = [dim for dim in named if dim in data.spatial] or named
        return [_by_position(data, named, _integer(position, text), text)] if position else named or [None]
    if head == "dim":
        size = _integer(tail, text)
        return [dim for dim in data.own_axes if dim.size == size] or [None]
    if head not in _GROUPS:
        raise UserError(f"{text!r} does not describe an axis. {suggest(head, [*_GROUPS, *_ALIASES, 'dim', 'stag'])}")
    group = list(_GROUPS[head](data))
    return [_by_position(data, [dim for dim in group if dim], _integer(tail, text), text)] if colon else group


def _integer(digits: str, text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,9}", digits):
        raise UserError(f"The axis {text!r} needs a whole number after the colon.")
    return int(digits)
