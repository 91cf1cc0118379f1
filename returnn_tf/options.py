"""Checks a dict from a config against a dataclass, whose fields are the options."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import reprlib
import types
import typing
from collections.abc import Collection, Mapping, Sequence, Set
from typing import Any, Literal, TypeVar

import numpy as np

from returnn_tf.errors import UserError, suggest

T = TypeVar("T")
_LISTS = (list, Sequence, Collection, Set)


@functools.cache
def option_types(cls: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls) if field.init and field.name[0] != "_"}


@functools.cache
def required_options(cls: Any) -> tuple[str, ...]:
    absent = dataclasses.MISSING
    fields = dataclasses.fields(cls)
    return tuple(f.name for f in fields if f.init and f.default is absent and f.default_factory is absent)


def alternatives(hint: Any) -> tuple[Any, ...]:
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def describe_type(hint: Any) -> str:
    if len(choices := alternatives(hint)) > 1:
        return " or ".join(dict.fromkeys(map(describe_type, choices)))
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return ", ".join(map(repr, args))
    if origin in _LISTS:
        return f"a list of {describe_type(args[0])}"
    name = getattr(origin or hint, "__name__", str(hint))
    return {"NoneType": "None", "Callable": "a function", "Mapping": "dict"}.get(name, name)


def check_value(name: str, value: Any, hint: Any) -> Any:
    """Returns the value if it has the type, with NumPy scalars as plain numbers, and flags for 0 or 1 and back."""
    if isinstance(value, np.generic):
        value = value.item()
    choices = alternatives(hint)
    if _plainly_fits(value, choices):
        return value
    if type(value) is bool and (int in choices or float in choices):
        return int(value)
    if type(value) is int and value in (0, 1) and bool in choices and float not in choices:
        return bool(value)
    try:
        from typeguard import CollectionCheckStrategy, TypeCheckError, check_type  # slower than most configs' checks
    except ModuleNotFoundError:  # in a Sisyphus worker, which reads datasets with nothing of ours installed
        return value
    for choice in choices:
        # To Python a string is a list of letters, but in a config it is a list whose brackets are missing.
        if not (isinstance(value, (str, bytes)) and typing.get_origin(choice) in _LISTS):
            with contextlib.suppress(TypeCheckError):
                return check_type(value, choice, collection_check_strategy=CollectionCheckStrategy.ALL_ITEMS)
    raise UserError(f"Got {reprlib.repr(value)}, but {name} takes {describe_type(hint)}.", option=name)


def _plainly_fits(value: Any, choices: tuple[Any, ...]) -> bool:
    """A shortcut for the values that configs mostly have. False only means that the full check must tell."""
    kind = type(value)
    if kind in choices or Any in choices or (kind is int and float in choices):
        return True
    for choice in choices:
        origin, args = typing.get_origin(choice), typing.get_args(choice)
        if origin is Literal and kind is str and value in args:
            return True
        if origin is Sequence and kind in (list, tuple) and all(_plainly_fits(x, alternatives(args[0])) for x in value):
            return True
        if origin is Mapping and kind is dict and args == (str, Any) and all(type(key) is str for key in value):
            return True
    return False


def check_options(
    given: Mapping[str, Any],
    hints: Mapping[str, Any],
    required: Collection[str] = (),
    unsupported: Collection[str] = (),
) -> dict[str, Any]:
    """Returns the checked options. `unsupported` names those that RETURNN has and we refuse."""
    for name in given:
        if name in hints:
            continue
        if name in unsupported:
            raise UserError(f"RETURNN has the option {name}, but it is not supported here. Remove it.", option=name)
        raise UserError(f"There is no option {name!r}. {suggest(name, hints)}", option=str(name))
    for name in required:
        if name not in given:
            raise UserError(f"The option {name} is missing. It takes {describe_type(hints[name])}.")
    return {name: check_value(name, value, hints[name]) for name, value in given.items()}


def from_options(cls: type[T], given: Mapping[str, Any]) -> T:
    """Makes the dataclass from a config's dict. Its class variable `unsupported` lists the options to refuse."""
    key: Any = cls
    return cls(**check_options(given, option_types(key), required_options(key), getattr(cls, "unsupported", ())))
