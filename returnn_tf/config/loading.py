"""Executes config files, and applies the settings given on the command line."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from returnn_tf import compat
from returnn_tf.config.settings import Config
from returnn_tf.errors import UserError, describe_failure


def load_config(files: Sequence[str | Path], overrides: Mapping[str, str] | None = None) -> Config:
    """Later files override earlier ones. `overrides` (from `++key value`) are visible to the files, and win."""
    overrides = overrides or {}
    config = Config(dict(overrides))
    compat.activate(config)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")  # in case the config imports TensorFlow
    for file in files:
        _execute(Path(file), config)
    for key, text in overrides.items():
        config.set(key, _override(key, text, config.typed_value(key)))
    return config


def _execute(path: Path, config: Config) -> None:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read the config {path}: {error.strerror}.") from None
    if not (source.removeprefix(b"\xef\xbb\xbf").startswith(b"#!") or path.suffix == ".py"):
        raise UserError(f"{path} is not a Python config, the only supported kind. Start it with the line #!rnn.py")
    config.files.append(path)
    config.typed_dict.update(config=config, __file__=str(path), __name__="__returnn_config__")
    try:
        exec(compile(source, str(path), "exec"), config.typed_dict)
    except SyntaxError as error:
        line = (error.text or "").strip()
        raise UserError(f"{error.filename or path}:{error.lineno}: SyntaxError: {error.msg}\n    {line}") from None
    except Exception as error:
        raise UserError(describe_failure(error)) from None


def _override(key: str, text: str, old: Any) -> Any:
    """Text stays text, unless the config gave the key a value of another type."""
    if old is None or isinstance(old, str):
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
