"""Compiles native_ops/cuda/. Needs nvcc, and neither a GPU nor TensorFlow."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path
from returnn_tf.log import log
from returnn_tf.native.build import SOURCES, fingerprint
from returnn_tf.toolchain import cached_file, first_error

Capability = tuple[int, int]  # a GPU's compute capability, such as (9, 0)

# NDEBUG: TensorFlow's headers must give the classes that its release build has.
_FLAGS = ("-std=c++17", "-O2", "-DNDEBUG", f"-I{SOURCES}", "-Xcompiler=-fPIC,-fvisibility=hidden")


def find_nvcc() -> str | None:
    """That of CUDA_HOME if it is set. Otherwise the one on the PATH, or that in the usual place."""
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=Path(home, "bin"))
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def cuda_library(
    capabilities: Iterable[Capability], blas: Path, glue_flags: Sequence[str] = (), version: str = ""
) -> Path:
    """The library with the C interface, from the cache. It is built if it is missing.

    `blas` is a library that has cuBLAS's functions. If that is TensorFlow's, its `glue_flags` add the op kernels,
    for that `version` of it.
    """
    targets = [f"-gencode=arch=compute_{a}{b},code=sm_{a}{b}" for a, b in sorted(set(capabilities))]
    sources = [path.read_bytes() for path in (Path(__file__), *sorted(SOURCES.glob("cuda/*")))]
    key = fingerprint(sources, run_nvcc("--version"), targets, str(blas), glue_flags, version)
    return cached_file(Path(key, "libreturnn_cuda.so"), lambda library: _build(library, targets, blas, glue_flags))


def compile_kernels(target: Path, *flags: str) -> str:
    """Returns what the compiler said."""
    return run_nvcc(*_FLAGS, "--extended-lambda", *flags, "-c", SOURCES / "cuda" / "lstm.cu", "-o", target)


def run_nvcc(*arguments: str | Path) -> str:
    if (nvcc := find_nvcc()) is None:
        raise UserError("There is no nvcc. Install the CUDA toolkit, and put it on the PATH or set CUDA_HOME.")
    try:
        result = subprocess.run([nvcc, *arguments], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise UserError(f"Cannot run {nvcc}: {error.strerror}.") from None
    if result.returncode != 0:
        cause = first_error(result, words=("error", "undefined"))
        raise UserError(f"{nvcc} cannot build the CUDA kernel: {cause}")
    return result.stdout + result.stderr


def _build(library: Path, targets: Sequence[str], blas: Path, glue_flags: Sequence[str]) -> None:
    log.info("Building the CUDA kernel. This is done once.")
    with tempfile.TemporaryDirectory() as folder, atomic_path(library) as scratch:
        objects = [Path(folder, "lstm.o")]
        compile_kernels(objects[0], *targets)
        if glue_flags:
            objects.append(Path(folder, "glue.o"))
            run_nvcc(*_FLAGS, *glue_flags, "-c", SOURCES / "cuda" / "tensorflow_glue.cc", "-o", objects[1])
        # nvcc's own runtime comes first, because TensorFlow's library has the same functions, of another version.
        libraries = ["-lcudart_static", f"-L{blas.parent}", f"-l:{blas.name}", "-ldl", "-lrt", "-lpthread"]
        run_nvcc("-shared", *targets, *objects, *libraries, "-Xlinker=--no-undefined", "-o", scratch)
