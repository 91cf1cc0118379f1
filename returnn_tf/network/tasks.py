"""Recursion without the call stack: a task is a generator, which yields the tasks whose results it needs."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, TypeVar

from returnn_tf.errors import UserError

T = TypeVar("T")
Task = Generator[Any, Any, T]


def finished(result: T) -> Task[T]:
    """A task that needs no other."""
    yield from ()
    return result


def run(task: Task[T]) -> T:
    stack: list[Task[Any]] = [task]
    result: Any = None
    error: UserError | None = None
    while stack:
        try:
            stack.append(stack[-1].throw(error) if error else stack[-1].send(result))
            result = error = None
        except StopIteration as stop:
            stack.pop()
            result, error = stop.value, None
        except UserError as raised:
            stack.pop()
            error = raised
    if error:
        raise error
    return result
