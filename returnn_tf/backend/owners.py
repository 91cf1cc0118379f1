"""Puts the layer that owns a node into the names of its ops, where it survives gradients and TensorFlow's rewrites."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

import tensorflow as tf

_MARK = re.compile(r"owner(\d+)x")  # TensorFlow appends _1, _2, ... to a scope that recurs


class Owners:
    """They go by number, since op names allow few characters."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def scope_name(self, owner: str) -> str:
        return f"owner{self._numbers.setdefault(owner, len(self._numbers))}x"

    def of_op(self, name: str) -> str | None:
        """The innermost. "" for a node that no layer made, and None for an op that comes from no node."""
        marks = _MARK.findall(name)
        return list(self._numbers)[int(marks[-1])] if marks else None


_OWNERS: ContextVar[Owners | None] = ContextVar("owners", default=None)


@contextmanager
def naming_owners() -> Iterator[Owners]:
    """For what is lowered in this context. Elsewhere names stay plain, as exported graphs need them."""
    owners = Owners()
    token = _OWNERS.set(owners)
    try:
        yield owners
    finally:
        _OWNERS.reset(token)


def owner_scope(owner: str) -> AbstractContextManager[object]:
    owners = _OWNERS.get()
    return nullcontext() if owners is None else tf.name_scope(owners.scope_name(owner))
