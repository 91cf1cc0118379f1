"""Compiles the C++ ops that configs bring, against the installed TensorFlow."""

from __future__ import annotations

import functools
import hashlib
import platform
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from returnn_tf.compat.tf1 import tf
from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path
from returnn_tf.log import log
from returnn_tf.toolchain import cached_file, call_compiler, first_error

# What TensorFlow's C++ interface has renamed since those ops were written.
_RENAMED = {
    r"\bStatus::OK\(\)": "Status()",
    r"\b(tensor|flat|vec|matrix|scalar|shaped)<\s*(?:std::|tensorflow::)?string\b": r"\1<::tensorflow::tstring",
}


class OpCodeCompiler:
    """Builds for the CPU alone. `verbose` and `use_cuda_if_available` are accepted, and change nothing."""

    def __init__(
        self,
        *,
        base_name: str,
        code: str,
        code_version: Any = None,
        is_cpp: bool = True,
        c_macro_defines: Mapping[str, Any] | None = None,
        include_paths: Sequence[str] = (),
        ld_flags: Sequence[str] = (),
        use_cuda_if_available: bool = True,
        verbose: bool = False,
    ) -> None:
        self._name, self._version, self._link_flags = base_name, code_version, list(ld_flags or ())
        self._code = code
        for old, new in _RENAMED.items():
            self._code = re.sub(old, new, self._code)
        self._flags = [f"-D{name}={value}" for name, value in (c_macro_defines or {}).items()]
        self._flags += [f"-I{path}" for path in include_paths]
        self._flags += ["-std=c++17", "-x", "c++"] if is_cpp else ["-x", "c"]

    def get_lib_filename(self) -> str:
        """The library in the cache, which is built if it is missing."""
        inputs = (self._code, self._version, self._flags, self._link_flags, tf.__version__)
        digest = hashlib.sha256(repr((inputs, platform.machine(), platform.libc_ver())).encode()).hexdigest()
        return str(cached_file(Path("config_ops", digest[:16], f"{self._name}.so"), self._build))

    def load_tf_module(self) -> ModuleType:
        return _loaded(self.get_lib_filename())

    def _build(self, library: Path) -> None:
        log.info(f"Compiling the config's op {self._name}, once.")
        flags = ["-shared", "-fPIC", "-O2", "-DNDEBUG", "-w", *tf.sysconfig.get_compile_flags(), *self._flags]
        with atomic_path(library) as scratch:
            arguments = [*flags, "-", "-o", str(scratch), *tf.sysconfig.get_link_flags(), *self._link_flags]
            result = call_compiler(arguments, code=self._code)
            if result.returncode != 0:
                cause = first_error(result).replace("<stdin>:", "line ")
                raise UserError(f"The op {self._name} does not compile with TensorFlow {tf.__version__}: {cause}")


@functools.cache
def _loaded(library: str) -> ModuleType:
    module: ModuleType = tf.load_op_library(library)
    return module
