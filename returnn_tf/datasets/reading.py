"""Reads data files: lines of text, Python literals, JSON and pickles. They are parsed, and never executed."""

from __future__ import annotations

import ast
import gzip
import io
import itertools
import json
import os
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from returnn_tf.errors import UserError, cause_of, foreign_reader, user_code

T = TypeVar("T")

MAX_LINE_CHARACTERS = 2**26
MAX_PARSED_BYTES = 2**30

FileName = str | os.PathLike[str] | Callable[[], Any]
"""A config may give a function in place of a name, to put off fetching the file."""

_PLAIN_CLASSES = {
    ("collections", "OrderedDict"),
    *((module, name) for module in ("builtins", "__builtin__") for name in ("set", "frozenset", "dict", "list")),
    # How NumPy's integers and strings are pickled.
    ("numpy", "dtype"),
    ("numpy.core.multiarray", "scalar"),
    ("numpy._core.multiarray", "scalar"),
    ("_codecs", "encode"),
}


def blocks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    while block := list(itertools.islice(remaining, size)):
        yield block


def existing_files(names: FileName | list[FileName] | tuple[FileName, ...]) -> list[Path]:
    if callable(names):
        with user_code():
            names = names()
    if isinstance(names, (list, tuple)):
        return [path for name in names for path in existing_files(name)]
    if not isinstance(names, (str, os.PathLike)):
        raise UserError(f"{names!r} is not a file name.")
    path = Path(names)
    with foreign_reader(f"Cannot read {path}"):
        exists = path.exists()
    if not exists:
        raise UserError(f"There is no file {path}" + ("." if path.is_absolute() else f" in {Path.cwd()}."))
    return [path]


def some_files(names: FileName | list[FileName] | tuple[FileName, ...]) -> list[Path]:
    if not (paths := existing_files(names)):
        raise UserError("The list of files is empty.")
    return paths


def existing_file(name: FileName) -> Path:
    paths = existing_files(name)
    if len(paths) != 1:
        raise UserError(f"One file is needed here, not {len(paths)}.")
    return paths[0]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file, through gzip if it is named *.gz."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            yield cast(IO[bytes], file)
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {cause_of(error)}.") from None


def read_lines(path: Path) -> Iterator[str]:
    """Every line of a text file, without its end."""
    with open_bytes(path) as file:
        yield from decode_lines(file, path)


def decode_lines(file: IO[bytes], name: object, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """A CR within a line does not end it, as that would shift one side of a parallel corpus."""
    # Bad bytes become surrogates, so that the line that holds them can be named.
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape", newline="\n")
    for number in itertools.count(1):
        line = text.readline(limit + 1)
        if not line:
            return
        if len(line) > limit:
            raise UserError(f"{name}:{number}: the line is longer than the limit of {limit} characters.")
        if not is_text(line):
            raise UserError(f"{name}:{number}: this is not UTF-8 text. Save it as UTF-8, or name it *.gz if gzipped.")
        if number == 1 and not line.endswith("\n"):  # a file whose lines end in CR alone
            yield from line.removesuffix("\r").split("\r")
        else:
            yield line.rstrip("\r\n")


def is_text(string: str) -> bool:
    return "\0" not in string and is_unicode(string)


def is_unicode(string: str) -> bool:
    """An escape in a literal, or the name of a file, can give a string that UTF-8 cannot hold."""
    try:
        return string.isascii() or bool(string.encode())
    except UnicodeEncodeError:
        return False


def numbered_entries(path: Path) -> Iterator[tuple[int, str]]:
    """(line number, text) for each line that is not blank, without the white space around it."""
    return ((number, text) for number, line in enumerate(read_lines(path), 1) if (text := line.strip()))


def read_entries(path: Path) -> Iterator[str]:
    return (text for _, text in numbered_entries(path))


def read_text(path: Path) -> str:
    with open_bytes(path) as file:
        return decode_text(file, path)


def decode_text(file: IO[bytes], name: object) -> str:
    return "\n".join(decode_lines(_limited(file, name), name, MAX_PARSED_BYTES))


def _limited(file: IO[bytes], name: object) -> io.BytesIO:
    content = io.BytesIO()
    while block := file.read(2**24):
        content.write(block)
        if content.tell() > MAX_PARSED_BYTES:
            raise UserError(f"{name} holds more than the limit of {MAX_PARSED_BYTES} bytes. Split it.")
    content.seek(0)
    return content


def parse_literal(text: str, name: object) -> Any:
    """The value of JSON or of a Python literal."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return _parse_python(text, name)


def _parse_python(text: str, name: object) -> Any:
    # A syntax tree takes a hundred times the memory of its text, so the usual item-per-line files go in parts.
    lines = text.strip().split("\n")
    if len(lines) > 2 and (lines[0], lines[-1]) in (("[", "]"), ("{", "}")):
        try:
            parts = [ast.literal_eval("\n".join([lines[0], *part, lines[-1]])) for part in blocks(lines[1:-1], 1000)]
            if lines[0] == "[":
                return list(itertools.chain.from_iterable(parts))
            return {key: value for part in parts for key, value in part.items()}
        except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError, RecursionError):
            pass
    try:
        return ast.literal_eval(text.rstrip())
    except SyntaxError as error:
        raise UserError(
            f"{name}:{error.lineno or 1}: this is neither JSON nor a Python literal: {error.msg}."
        ) from None
    except (ValueError, TypeError, OverflowError) as error:
        cause = str(error).split(": <")[0]
        raise UserError(f"{name} may hold only strings, numbers, lists and dicts, and no code ({cause}).") from None
    except (MemoryError, RecursionError):
        raise UserError(f"{name} is nested too deeply.") from None


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _PLAIN_CLASSES:
            raise pickle.UnpicklingError(f"it asks to load {module}.{name}")
        return super().find_class(module, name)


def is_pickle(path: Path) -> bool:
    return path.name.endswith((".pkl", ".pkl.gz"))


def read_value(path: Path) -> Any:
    """What a pickle (named *.pkl), a JSON file or a Python literal holds."""
    if not is_pickle(path):
        return parse_literal(read_text(path), path)
    with open_bytes(path) as file:
        content = _limited(file, path)
    with foreign_reader(f"{path} is not a pickle of strings, numbers, lists and dicts"):
        return _PlainUnpickler(content, encoding="utf-8").load()


def read_dict(path: Path) -> dict[Any, Any]:
    value = read_value(path)
    if not isinstance(value, dict):
        raise UserError(f"{path} must hold a dict, but holds a {type(value).__name__}.")
    return value


def checked_tag(tag: str) -> str:
    """For one that comes from code."""
    if not is_text(tag):
        raise UserError(f"The tag {tag!r} is not UTF-8 text.")
    return tag


def checked_strings(value: Any, source: object) -> list[str]:
    if not isinstance(value, (list, tuple)) or not all(isinstance(item, str) and is_text(item) for item in value):
        raise UserError(f"{source} must hold a list of tags.")
    return list(value)


def read_strings(path: Path) -> Iterable[str]:
    """A pickled list, or else the lines that are not blank."""
    return checked_strings(read_value(path), path) if is_pickle(path) else read_entries(path)
