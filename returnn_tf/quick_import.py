"""Makes `import tensorflow` quicker, whether we or the config are first to ask for it."""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# TensorFlow imports these if it can, and with them SciPy and Matplotlib. `tf.keras` still loads at its first use.
_KERAS = ("keras.src.optimizers", "tf_keras.src.optimizers")
_ABSENT: Any = None  # in sys.modules, it makes an import fail


def hurry_tensorflow() -> None:
    """For our own commands. A program that uses us as a library keeps its imports as they are."""
    if "tensorflow" not in sys.modules and _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """For work whose many objects nearly all stay alive, so that looking for garbage among them is in vain."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == "tensorflow" else None
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.origin)
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        hidden = [name for name in _KERAS if name not in sys.modules]
        flags = sys.getdlopenflags()
        sys.modules.update(dict.fromkeys(hidden, _ABSENT))
        sys.setdlopenflags(flags & ~os.RTLD_NOW | os.RTLD_LAZY)  # few of its library's functions are ever called
        try:
            with without_garbage_collection():
                super().exec_module(module)
                gc.freeze()
        finally:
            sys.setdlopenflags(flags)
            for name in hidden:
                del sys.modules[name]
