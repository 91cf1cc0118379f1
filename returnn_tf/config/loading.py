"""Reads config files of all three forms, and applies the settings given on the command line."""

from __future__ import annotations

import codecs
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from returnn_tf import compat
from returnn_tf.compat.importing import adopting_modules, config_builtins
from returnn_tf.config.settings import Config
from returnn_tf.errors import UserError, cause_of, describe_failure

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|#[^\n]*|/\*.*?\*/', re.DOTALL)
_SETTING_LINE = re.compile(r"([\w.-]+)\s+([^=\s].*)")


def load_config(files: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Later files override earlier ones. `overrides` (from `++key value`) are visible to the files, and win."""
    overrides = overrides or {}
    config = Config(dict(overrides))
    compat.activate(config)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # in case the config imports TensorFlow
    for file in files:
        load_into(Path(file), config)
    for key, text in overrides.items():
        config.set(key, _override(key, text, config.typed_value(key)))
    return config


def load_into(path: Path, config: Config, included_by: tuple[Path, ...] = ()) -> None:
    try:
        source = path.read_bytes()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the config {path}: {cause_of(error)}.") from None
    start = source.removeprefix(codecs.BOM_UTF8).lstrip()
    config.files.append(path)
    if start.startswith(b"#!") or path.suffix == ".py":
        _execute(source, path, config)
    elif start.startswith((b"{", b"//", b"/*")):
        config.typed_dict.update(_parse_json(_decoded(source, path), path))
    else:
        _read_lines(_decoded(source, path), config, (*included_by, path))


def _execute(source: bytes, path: Path, config: Config) -> None:
    config.typed_dict.update(config=config, __file__=str(path), __name__="__returnn_config__")
    config.typed_dict.setdefault("__builtins__", config_builtins())
    try:
        with adopting_modules():
            exec(compile(source, str(path), "exec", dont_inherit=True), config.typed_dict)
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise UserError(f"{error.filename or path}:{error.lineno or 1}: SyntaxError: {error.msg}\n    {line}") from None
    except Exception as error:
        for_torch = isinstance(error, ModuleNotFoundError) and error.name == "torch"
        hint = "\nRETURNN's PyTorch backend is not supported. Only `network` dicts run here." if for_torch else ""
        raise UserError(describe_failure(error) + hint) from None


def _decoded(source: bytes, path: Path) -> str:
    try:
        return re.sub(r"\r\n?", "\n", source.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = source.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}:{line}: this is not UTF-8 text. Save the config as UTF-8.") from None


def _parse_json(text: str, path: Path) -> dict[str, Any]:
    bare = _STRING_OR_COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    try:
        settings = json.loads(bare)
    except json.JSONDecodeError as error:
        line = text.split("\n")[error.lineno - 1].strip()
        raise UserError(f"{path}:{error.lineno}: this is not valid JSON: {error.msg}.\n    {line:.160}") from None
    except (RecursionError, ValueError) as error:
        raise UserError(f"{path}: the JSON is beyond Python's limits: {cause_of(error)}.") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path}: a JSON config is one object, in braces.")
    return settings


def _read_lines(text: str, config: Config, paths: tuple[Path, ...]) -> None:
    """Values stay text, until the engine asks for them with a type."""
    path = paths[-1]
    for number, line in enumerate(text.split("\n"), 1):
        if not (line := line.partition("#")[0].strip()):
            continue
        if not (match := _SETTING_LINE.fullmatch(line)):
            raise UserError(
                f"{path}:{number}: this is not a key and its value.\n    {line:.160}\n"
                "If the config is Python, start it with the line #!rnn.py"
            )
        key, value = match.groups()
        if key != "include":
            config.set(key, re.sub(r"\s*,\s*", ",", value))
            continue
        other = Path(value) if os.path.exists(value) else path.parent / value
        if os.path.exists(other) and any(map(other.samefile, paths)):
            raise UserError(f"{path}:{number}: {other} includes itself.")
        load_into(other, config, paths)


def _override(key: str, text: Any, old: Any) -> Any:
    """Text stays text, unless the config gave the key a value of another type. What is no text stays as it is."""
    if old is None or isinstance(old, str) or not isinstance(text, str):
        return text
    if isinstance(old, bool) and text in ("true", "false"):
        return text == "true"
    try:
        return eval(text, {})
    except Exception as error:
        raise UserError(
            f"++{key} {text}: the config sets {key} to a value of type {type(old).__name__}, "
            f"so this must be a Python expression ({type(error).__name__}: {error})."
        ) from None
