"""The `config` object, which config code and the engine both read."""

from __future__ import annotations

import ast
import builtins
import contextlib
import json
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from returnn_tf.errors import Place, UserError
from returnn_tf.options import alternatives, check_value

_CONTAINERS = {dict, list, tuple, Mapping, Sequence}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class Config:
    """A live view of the config's globals. `get` is the engine's typed reader; the rest is RETURNN's interface."""

    def __init__(self, settings: dict[str, Any] | None = None) -> None:
        self.typed_dict: dict[str, Any] = dict(settings or {})
        self.files: builtins.list[Path] = []

    def get(self, key: str, hint: Any, default: Any = None) -> Any:
        """The setting, checked against a type. Text from the command line is converted. None means not set."""
        value = self.typed_dict.get(key)
        if value is None:
            return default
        try:
            return check_value(key, _from_text(value, hint) if isinstance(value, str) else value, hint)
        except UserError as error:
            raise UserError(error.message, place=Place.setting(key)) from None

    def count(self, key: str, default: builtins.int) -> builtins.int:
        """A setting that is a whole number from 1 up."""
        if (value := self.get(key, int, default)) < 1:
            raise UserError(f"{key} is {value}, but must be at least 1.", place=Place.setting(key))
        return int(value)

    def load_file(self, file: str | Path) -> None:
        from returnn_tf.config.loading import load_into  # which needs Config

        load_into(Path(file), self)

    def has(self, key: str) -> builtins.bool:
        return key in self.typed_dict

    def set(self, key: str, value: Any) -> None:
        self.typed_dict[key] = value

    def typed_value(self, key: str, default: Any = None) -> Any:
        return self.typed_dict.get(key, default)

    def value(self, key: str, default: Any = None) -> Any:
        value = self.typed_dict.get(key)
        if value is None:
            return default
        return ",".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)

    def int(self, key: str, default: Any = None) -> Any:
        return self.get(key, int, default)

    def float(self, key: str, default: Any = None) -> Any:
        value = self.get(key, float)
        return default if value is None else float(value)

    def bool(self, key: str, default: Any = None) -> Any:
        return self.get(key, bool, default)

    def list(self, key: str, default: Any = None) -> Any:
        value = self.typed_dict.get(key)
        if value is None:
            return [] if default is None else default
        if isinstance(value, str):
            return value.split(",")
        return list(value) if isinstance(value, (list, tuple)) else [value]


def _from_text(text: str, hint: Any) -> Any:
    choices = alternatives(hint)
    kinds = {typing.get_origin(choice) or choice: choice for choice in choices}
    if text.startswith(("{", "[", "(")) and kinds.keys() & _CONTAINERS:
        for parse in (json.loads, ast.literal_eval):
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text)
    if Sequence in kinds and ("," in text or not kinds.keys() & {str, int}):
        return [_from_text(item, typing.get_args(kinds[Sequence])[0]) for item in text.split(",")]
    if str in choices:
        return text
    for listed in typing.get_args(kinds.get(Literal)):
        if listed == text or listed is _FLAGS.get(text.lower(), text):
            return listed
    if bool in choices and text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    for number in (int, float):
        if number in choices:
            with contextlib.suppress(ValueError):
                return number(text)
    return text
