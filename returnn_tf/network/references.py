"""Options that name layers. Their fields have the type Value or Built, and a config gives strings for them."""

from __future__ import annotations

import functools
import operator
import typing
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from returnn_tf.graph.value import Value
from returnn_tf.network.layer import Built
from returnn_tf.options import alternatives, option_types

T = TypeVar("T")


@functools.cache
def config_types(cls: Any) -> dict[str, Any]:
    """The types that a config may give. The field `from_` is the option "from"."""
    return {"from" if name == "from_" else name: _as_written(hint) for name, hint in option_types(cls).items()}


def names_in(options: Any, unread: Collection[str] = ()) -> list[tuple[str, str]]:
    """Each (option, name of a layer)."""
    found: list[tuple[str, str]] = []
    for option, hint in _reference_types(options.__class__).items():
        if option not in unread:
            _map(getattr(options, option), hint, lambda name, _, option=option: found.append((option, name)))  # type: ignore[misc]
    return [(option.removesuffix("_") if option == "from_" else option, name) for option, name in found]


def resolved(options: T, layers: Mapping[str, Built], unread: Collection[str] = ()) -> T:
    """The options with those layers in place of their names. Other names stay."""

    def find(name: Any, hint: Any) -> Any:
        return name if name not in layers else layers[name] if hint is Built else layers[name].value

    return _replace_references(options, find, unread)


def with_values(options: T, change: Callable[[Value], Value]) -> T:
    """Resolved options, with a function applied to each Value."""
    return _replace_references(options, lambda x, _: change(x) if isinstance(x, Value) else x, ())


def values_in(options: Any) -> list[Value]:
    found: list[Value] = []
    _replace_references(options, lambda x, _: found.append(x) if isinstance(x, Value) else None, ())
    return found


def _replace_references(options: Any, change: Callable[[Any, Any], Any], unread: Collection[str]) -> Any:
    hints = {option: hint for option, hint in _reference_types(options.__class__).items() if option not in unread}
    changed = {option: _map(getattr(options, option), hint, change) for option, hint in hints.items()}
    return replace(options, **changed) if changed else options


@functools.cache
def _reference_types(cls: Any) -> dict[str, Any]:
    return {name: hint for name, hint in option_types(cls).items() if _names_layers(hint)}


def _names_layers(hint: Any) -> bool:
    return hint is Value or hint is Built or any(map(_names_layers, typing.get_args(hint)))


def _as_written(hint: Any) -> Any:
    if not _names_layers(hint):
        return hint
    if len(choices := alternatives(hint)) > 1:
        return functools.reduce(operator.or_, map(_as_written, choices))
    return typing.get_origin(hint)[tuple(map(_as_written, typing.get_args(hint)))] if typing.get_args(hint) else str


def _map(value: Any, hint: Any, change: Callable[[Any, Any], Any]) -> Any:
    """Applies `change(name, Value or Built)` wherever the type has a layer. A string among its Literals is none."""
    choices = alternatives(hint)
    if isinstance(value, str) and any(
        value in typing.get_args(c) for c in choices if typing.get_origin(c) is typing.Literal
    ):
        return value
    for choice in filter(_names_layers, choices):
        origin, parts = typing.get_origin(choice), typing.get_args(choice)
        if origin is None and isinstance(value, (str, Value, Built)):
            return change(value, choice)
        if origin is None or isinstance(value, str) or not isinstance(value, origin):
            continue
        if isinstance(value, Mapping):
            return {key: _map(item, parts[1], change) for key, item in value.items()}
        if origin is tuple:
            return tuple(_map(item, part, change) for item, part in zip(value, parts, strict=True))
        return [_map(item, parts[0], change) for item in value]
    return value
