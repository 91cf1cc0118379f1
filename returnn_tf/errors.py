"""The one exception that users see, and the means to say where in a config it arose."""

from __future__ import annotations

import difflib
import os
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MAX_LISTED_NAMES = 12
MAX_CAUSE_CHARACTERS = 200


@dataclass(frozen=True)
class Place:
    """A part of a config: what to call it, and the chain of keys that leads to it."""

    label: str
    keys: tuple[str, ...]

    @staticmethod
    def setting(key: str) -> Place:
        return Place(f"setting {key}", (key,))


class UserError(Exception):
    """A mistake in a config, a command line or a data file. Shown as one message, with no traceback.

    The code that finds the fault states it and the mend. Callers that know more add the place, with `blame`.
    """

    def __init__(self, message: str, *, option: str | None = None, place: Place | None = None) -> None:
        super().__init__(message)
        self.message, self.option, self.place = message, option, place

    @property
    def heading(self) -> str:
        parts = [self.place.label if self.place else "", f"option {self.option}" if self.option else ""]
        return ", ".join(part for part in parts if part)

    def __str__(self) -> str:
        return f"{self.heading}: {self.message}" if self.heading else self.message


@contextmanager
def blame(place: Place | None = None, *, option: str | None = None) -> Iterator[None]:
    """Gives a place and an option to any UserError that has no place yet."""
    try:
        yield
    except UserError as error:
        if error.place is None:
            error.place, error.option = place, error.option or option
        raise


def users_frames(frames: Iterable[traceback.FrameSummary]) -> list[str]:
    """The innermost frames that are neither ours nor a library's, each with its line."""
    package = Path(__file__).parent
    foreign: tuple[str, ...] = (f"{package}/", f"{package.parent}/layers/", f"{package.parent}/rnn.py", "<")
    foreign += (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))
    own = [frame for frame in frames if not frame.filename.startswith(foreign)]
    return [f"{frame.filename}:{frame.lineno}:\n    {frame.line}" for frame in own[-3:]]


def describe_failure(error: Exception) -> str:
    """An exception in the user's code, with the user's own frames and none of ours or of libraries."""
    lines = users_frames(traceback.extract_tb(error.__traceback__))
    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return "\n".join([*lines, *cause.strip().splitlines()[:6]])


@contextmanager
def user_code() -> Iterator[None]:
    """Runs code from a config, whose exceptions are the user's to mend."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError) and error.place is not None:  # about another layer, which the code asked for
            raise
        raise UserError(describe_failure(error)) from None


def cause_of(error: Exception) -> str:
    """One line, with no full stop. Libraries wrap the system's words for an error in many of their own."""
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    return (str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__)[:MAX_CAUSE_CHARACTERS]


@contextmanager
def foreign_reader(failure: str) -> Iterator[None]:
    """Runs a decoder on a file. On a damaged one, it can raise anything."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{failure}: {cause_of(error)}.") from None


def closest(name: str, known: Iterable[str]) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    return by_lower_case[matches[0]] if matches else None


def suggest(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the closest of the known names, or else lists them."""
    names = sorted(known)
    if match := closest(str(name), names):
        return f"Did you mean {match!r}?"
    more = ", ..." if len(names) > MAX_LISTED_NAMES else "."
    return f"Choose from: {', '.join(names[:MAX_LISTED_NAMES])}{more}" if names else "There is none to choose from."
