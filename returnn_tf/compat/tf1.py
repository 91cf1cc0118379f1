"""The `tf` of config code: TensorFlow 2, with the names and keywords that only TensorFlow 1 had.

TensorFlow itself is left as it is, and is imported only when the first name is looked up.
"""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, TypeAlias

Tensor: TypeAlias = Any


class _BothVersions(ModuleType):
    """A module of TensorFlow, by its dotted name."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__version__":  # tools probe every module for these
            raise AttributeError(name)
        path = (*self.__name__.split(".")[1:], name)
        found = _OUR_OWN.get(path) or _merged(path)
        setattr(self, name, found)
        return found

    def __dir__(self) -> list[str]:
        return sorted({name for module in _both(tuple(self.__name__.split(".")[1:])) for name in dir(module)})


def _both(path: tuple[str, ...]) -> list[Any]:
    """What each version has under that name, the new one first."""
    real = importlib.import_module("tensorflow")
    found = [real, real.compat.v1]
    for name in path:
        found = [getattr(module, name) for module in found if hasattr(module, name)]
    return found


def _merged(path: tuple[str, ...]) -> Any:
    found, name = _both(path), ".".join(path)
    if not found:
        raise AttributeError(f"tf.{name} is neither in this TensorFlow nor in its tf.compat.v1.")
    new, old = found[0], found[-1]
    if new is old or path[0] in ("compat", "keras"):
        return new
    if isinstance(new, ModuleType):
        return _BothVersions(f"tensorflow.{name}")
    return _by_keywords(new, old) if isinstance(new, FunctionType) and isinstance(old, FunctionType) else new


def _by_keywords(new: Callable[..., Any], old: Callable[..., Any]) -> Callable[..., Any]:
    """The old function gets the calls that only it can take, such as those with `keep_dims` or `keep_prob`."""

    @functools.wraps(new)
    def either(*args: Any, **kwargs: Any) -> Any:
        only_old = not _takes(new, args, kwargs) and _takes(old, args, kwargs)
        return (old if only_old else new)(*args, **kwargs)

    return either


def _takes(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _where(condition: Tensor, x: Tensor = None, y: Tensor = None, name: str | None = None) -> Tensor:
    """In TensorFlow 1 a vector of conditions chose rows. It still does, unless it has the size of the last axis."""
    new, old = _both(("where",))
    if x is None or y is None:
        return new(condition, x, y, name)
    conditions, first, second = (tf.convert_to_tensor(value).shape for value in (condition, x, y))
    fits_rows = conditions.rank == 1 and (first.rank or 0) > 1 and first.rank == second.rank
    chooses_rows = (
        fits_rows and conditions[0] not in (1, first[-1] or -1) and conditions[:1].is_compatible_with(first[:1])
    )
    return (old if chooses_rows else new)(condition, x, y, name)


_OUR_OWN: dict[tuple[str, ...], Any] = {("where",): _where}

tf: Any = _BothVersions("tensorflow")
