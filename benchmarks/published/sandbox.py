"""Executes a published config under stubs. It imports nothing of ours, so RETURNN can use it too."""

from __future__ import annotations

import builtins
import functools
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

Scope = dict[str, Any]

_TRANSDUCER_LOSSES = "2020-rnn-transducer/configs/code"  # which a later paper imports too
_OUTSIDE_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "socket.__new__")
_FILE_EVENTS = ("os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink", "os.link", "os.truncate")


def execute(scope: Scope, clone: str | Path, config: str, *, for_returnn: bool = False) -> None:
    """Executes the config in `scope`. Its own imports see the stubs, at any later time too; those of others do not.

    `for_returnn` adds what RETURNN needs today to build old configs: TensorFlow 1's names, and the old DimensionTag.
    """
    _confine(Path(clone))
    _stand_in_for_statistics()
    file, paper = Path(clone, config), Path(clone, Path(config).parts[0])
    # Helper modules are named by their path on the authors' machines. The paper's folder has a copy.
    sys.path += [str(file.parent), *sorted({str(module.parent) for module in paper.rglob("*.py")})]
    sys.path.append(str(Path(clone, _TRANSDUCER_LOSSES)))
    stubs = _stub_modules() | ({"tensorflow": _tensorflow_1()} if for_returnn else {})
    wrappers: Scope = {"auto_register_layer_classes": _by_module_name, "Vocabulary": _made_up_vocabulary}
    if for_returnn:
        wrappers["DimensionTag"] = _old_dimension_tag
    given = scope.get("__builtins__", builtins)
    given = dict(given if isinstance(given, dict) else vars(given))

    def stubbed_import(name: str, outer: Any = None, inner: Any = None, names: Any = (), level: int = 0) -> Any:
        module = stubs.get(name) or given["__import__"](name, outer, inner, names, level)
        if name == "Util" and not names:
            return SimpleNamespace(generic_import_module=_inert_module)
        if wrappers.keys().isdisjoint(names or ()):
            return module
        return SimpleNamespace(**{key: wrappers.get(key, lambda same: same)(getattr(module, key)) for key in names})

    scope.update(__builtins__=given | {"__import__": stubbed_import}, __file__=str(file))
    exec(compile(file.read_bytes(), str(file), "exec", dont_inherit=True), scope)


def _confine(clone: Path) -> None:
    """Catches what the stubs miss: under published code, no process, socket or write outside the current folder.

    A guard against accidents, not a security boundary.
    """
    here, theirs = Path.cwd(), f"{clone}{os.sep}"

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in _FILE_EVENTS or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
            paths = [Path(os.fsdecode(arg)) for arg in args[: 1 if event == "open" else 2] if not isinstance(arg, int)]
            if all(path.resolve().is_relative_to(here) for path in paths):
                return
        elif event not in _OUTSIDE_EVENTS:
            return
        frame: Any = sys._getframe()
        while frame and frame.f_code.co_name != "get_lib_filename":  # OpCodeCompiler, which builds into its cache
            if frame.f_code.co_filename.startswith(theirs):
                raise PermissionError(f"published code may not do this here: {event} {args[:1]!r:.80}")
            frame = frame.f_back

    sys.dont_write_bytecode = True
    sys.addaudithook(audit)


def _stand_in_for_statistics() -> None:
    """Means and deviations of the authors' data become [1], which broadcasts."""
    load = np.loadtxt
    np.loadtxt = lambda file, **options: load(file, **options) if os.path.exists(file) else np.ones(1, "float32")  # type: ignore[assignment]


def _stub_modules() -> Scope:
    """Every path exists, and a cache manager returns the path that it was given."""
    path = _stand_in(os.path, exists=lambda _: True)
    client = SimpleNamespace(fetch=lambda name: (name, False))
    return {
        "os": _stand_in(os, path=path, environ={}, makedirs=_nothing, mkdir=_nothing),
        "subprocess": _stand_in(subprocess, check_output=lambda args, **_: os.fsencode(args[-1]), run=_nothing),
        "shutil": SimpleNamespace(copyfile=_nothing),
        "socket": SimpleNamespace(gethostname=lambda: "host"),
        "cachemanager": SimpleNamespace(
            ClientConfiguration=lambda: SimpleNamespace(loadDefault=_nothing), CmClient=lambda _: client
        ),
    }


def _stand_in(module: ModuleType, **replaced: Any) -> ModuleType:
    copy = ModuleType(module.__name__)
    vars(copy).update(vars(module), **replaced)
    return copy


def _nothing(*_: Any, **__: Any) -> None:
    return None


def _inert_module(_path: str) -> Any:
    """For tools that prepare or score data, which the clone lacks."""
    return mock.Mock()


def _made_up_vocabulary(_real: Any) -> Any:
    """Transducers read their labels for search, from files with a thousand pieces."""
    return SimpleNamespace(create_vocab=lambda **_: SimpleNamespace(labels=[f"w{n}" for n in range(1030)]))


def _by_module_name(register: Any) -> Any:
    return lambda where: register(Path(where).stem if isinstance(where, str) and "/" in where else where)


def _tensorflow_1() -> ModuleType:
    """The removed names are also put back on `tf`, for eval strings."""
    import tensorflow as tf

    for name in set(dir(tf.compat.v1)) - set(dir(tf)):
        if not name.startswith("_"):
            setattr(tf, name, getattr(tf.compat.v1, name))
    return tf.compat.v1


def _old_dimension_tag(dim: Any) -> Any:
    """Dynamic, unless it is given a dimension."""
    lenient: Any = functools.partial(dim, dimension=None)
    lenient.Types = dim.Types
    return lenient
