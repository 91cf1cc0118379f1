"""The `import` statement of config code, and of the user's modules that it imports. No stand-in enters sys.modules."""

from __future__ import annotations

import builtins
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from returnn_tf.compat import modules
from returnn_tf.compat.tf1 import tf

_RECIPE_PACKAGES = ("returnn_common", "i6_")  # config code, even where they are installed like libraries
_adopting: ContextVar[bool] = ContextVar("whether new modules are config code", default=False)


def config_builtins() -> dict[str, Any]:
    """The `__builtins__` of config code."""
    return vars(builtins) | {"__import__": _import}


@contextmanager
def adopting_modules(on: bool = True) -> Iterator[None]:
    """The user's modules that are first imported in this block become config code."""
    if _Adopter not in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), _Adopter)
    token = _adopting.set(on)
    try:
        yield
    finally:
        _adopting.reset(token)


def generic_import_module(filename: str) -> ModuleType:
    """A module, by its name or by its path."""
    with adopting_modules():
        if "/" not in str(filename) and not str(filename).endswith(".py"):
            return importlib.import_module(filename)
        path = Path(filename, "__init__.py") if Path(filename).is_dir() else Path(filename)
        name = Path(filename).stem
        loader = _ConfigCodeLoader(name, str(path))
        spec = importlib.util.spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(name, module)  # for its relative imports
        loader.exec_module(module)
        return module


def _import(name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0) -> Any:
    root, *inner = name.split(".")
    if level == 0 and root in modules.ROOTS:
        module = modules.stand_in(name)
        modules.require(module, fromlist or ())
        return module if fromlist else modules.stand_in(root)
    is_tensorflow = level == 0 and root == "tensorflow"
    if is_tensorflow and not inner:
        return tf
    with adopting_modules(not is_tensorflow):
        module = builtins.__import__(name, globals, locals, fromlist, level)
    return tf if is_tensorflow and not fromlist else module


class _ConfigCodeLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = config_builtins()
        super().exec_module(module)


class _Adopter:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if _adopting.get() else None
        if spec and spec.origin and type(spec.loader) is SourceFileLoader and is_config_code(name, Path(spec.origin)):
            spec.loader = _ConfigCodeLoader(name, spec.origin)
        return spec


def is_config_code(name: str, file: Path) -> bool:
    if name.partition(".")[0] in ("returnn_tf", "tensorflow", "keras"):
        return False
    installed = {"site-packages", "dist-packages"} & set(file.parts)
    return name.startswith(_RECIPE_PACKAGES) or not (installed or file.is_relative_to(sysconfig.get_path("stdlib")))
