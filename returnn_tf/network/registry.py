"""Classes by the names that configs use."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from returnn_tf.errors import UserError, suggest

T = TypeVar("T")
C = TypeVar("C", bound=type)

LIBRARY = "returnn_tf.layers"


class Registry(Generic[T]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._classes: dict[str, type[T]] = {}
        self._incomplete: set[type] = set()
        self._refusals: dict[str, str] = {}

    @property
    def classes(self) -> dict[str, type[T]]:
        _load_library()
        return {name: self._completed(cls) for name, cls in self._classes.items()}

    @property
    def refused(self) -> dict[str, str]:
        """The advice for each name that is known and not supported."""
        classes = self.classes
        return {name: advice for name, advice in self._refusals.items() if name not in classes}

    def register(self, *names: str) -> Callable[[C], C]:
        """Makes the class a frozen dataclass, whose fields are its options. A user's class may replace one of ours."""

        def decorate(cls: C) -> C:
            if not cls.__module__.startswith(LIBRARY):
                _load_library()
            self._classes.update(dict.fromkeys(names, cls))
            self._incomplete.add(cls)
            return cls

        return decorate

    def refuse(self, names: Iterable[str], advice: str = "") -> None:
        """Names that RETURNN knows and we do not support, so that they never read as typos."""
        self._refusals.update(dict.fromkeys(names, advice))

    def find(self, name: object) -> type[T]:
        key = name.lower() if isinstance(name, str) else ""
        _load_library()
        if key in self._classes:
            return self._completed(self._classes[key])
        if key in self._refusals:
            raise UserError(
                f"RETURNN has the {self.kind} {name!r}, but it is not supported here. {self._refusals[key]}".strip()
            )
        raise UserError(f"There is no {self.kind} {name!r}. {suggest(name, self.classes)}")

    def _completed(self, cls: type[T]) -> type[T]:
        """A class becomes a dataclass when it is first used, as doing that for all would slow every start."""
        for base in reversed(cls.__mro__):
            if base in self._incomplete:
                dataclass(frozen=True, kw_only=True, eq=False, repr=False)(base)
                self._incomplete.remove(base)
        return cls


@functools.cache
def _load_library() -> None:
    """The library is loaded by name, as a plug-in would be."""
    for module in pkgutil.iter_modules(importlib.import_module(LIBRARY).__path__):
        importlib.import_module(f"{LIBRARY}.{module.name}")
