"""Makes the stand-ins importable as the package `returnn`, for programs that are no config. Needs no TensorFlow."""

from __future__ import annotations

import functools
import importlib.abc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from returnn_tf import compat
from returnn_tf.compat import recipe_objects
from returnn_tf.compat.modules import MODULES, stand_in


def forward_package(namespace: dict[str, Any]) -> None:
    """Gets the globals of the module `returnn`."""
    namespace.update(__path__=[], __getattr__=functools.partial(_attribute, "returnn"))
    sys.meta_path.append(_Forwarder())


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("returnn."):
            return None
        stand_in(name)  # says why, if there is none
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        vars(module).update(__all__=list(MODULES[name]), __getattr__=functools.partial(_attribute, name))


def _attribute(module: str, name: str) -> Any:
    if f"{module}.{name}" in MODULES:
        return importlib.import_module(f"{module}.{name}")
    # With no config loaded, the caller is a recipe, and makes these objects to write them into one.
    if compat.active_config() is None and name in MODULES[module] and name in recipe_objects.BY_NAME:
        return recipe_objects.BY_NAME[name]
    return getattr(stand_in(module), name)
