"""The `tf` of config code: TensorFlow 2, with the names and keywords that only TensorFlow 1 had.

TensorFlow itself is left as it is, and is imported only when the first name is looked up.
"""

from __future__ import annotations

import ast
import functools
import importlib
import inspect
import linecache
import sys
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


def _caller_is_old() -> bool:
    """Whether the code that called our caller is in a file that uses a name which only TensorFlow 1 had."""
    return _uses_old_names("".join(linecache.getlines(sys._getframe(2).f_code.co_filename)))


@functools.cache
def _uses_old_names(source: str) -> bool:
    new, old = _both(())
    attributes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute))
    names = {node.attr for node in attributes if isinstance(node.value, ast.Name) and node.value.id == "tf"}
    return any(not hasattr(new, name) and hasattr(old, name) for name in names)


def _where(condition: Tensor, x: Tensor = None, y: Tensor = None, name: str | None = None) -> Tensor:
    """In TensorFlow 1 a vector of conditions chose rows, and did not broadcast."""
    new, old = _both(("where",))
    if x is None or y is None:
        return new(condition, x, y, name)
    rows, first, second = (tf.convert_to_tensor(value).shape for value in (condition, x, y))
    fits = rows.rank == 1 and (first.rank or 0) > 1 and first.rank == second.rank and rows.is_compatible_with(first[:1])
    return (old if fits and _caller_is_old() else new)(condition, x, y, name)


def _dropout(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """In TensorFlow 1 the second argument was the share to keep."""
    new, old = _both(("nn", "dropout"))
    return (old if "keep_prob" in kwargs or (args and _caller_is_old()) else new)(x, *args, **kwargs)


def _dense(
    inputs: Tensor,
    units: int,
    activation: Callable[[Tensor], Tensor] | None = None,
    use_bias: bool = True,
    kernel_initializer: Any = None,
    bias_initializer: Any = None,
    trainable: bool = True,
    name: str | None = None,
) -> Tensor:
    """`tf.layers` left TensorFlow with Keras 2."""
    old = tf.compat.v1
    variable = functools.partial(old.get_variable, trainable=trainable)
    with old.variable_scope(name, default_name="dense"):
        y = tf.tensordot(inputs, variable("kernel", [inputs.shape[-1], units], initializer=kernel_initializer), 1)
        if use_bias:
            y += variable("bias", [units], initializer=bias_initializer or old.zeros_initializer())
    return activation(y) if activation else y


_OUR_OWN: dict[tuple[str, ...], Any] = {
    ("where",): _where,
    ("nn", "dropout"): _dropout,
    ("layers",): _BothVersions("tensorflow.layers"),
    ("layers", "dense"): _dense,
}

tf: Any = _BothVersions("tensorflow")
