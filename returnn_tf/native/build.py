"""Compiles native_ops/ into libraries. Needs a C++17 compiler, and no TensorFlow."""

from __future__ import annotations

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from returnn_tf.errors import UserError, cause_of, suggest
from returnn_tf.files import atomic_path, require_writable, write_text
from returnn_tf.log import log

_PACKAGE = Path(__file__).resolve().parent.parent
SOURCES = _PACKAGE / "native_ops" if (_PACKAGE / "native_ops").is_dir() else _PACKAGE.parent / "native_ops"

ALL_OPS = "libreturnn_tf.so"
# RETURNN's ops, which decoders load as two libraries each: the op and its gradient.
DECODER_OPS = ("NativeLstm2", "LstmGenericBase")

COMPILE_FLAGS = ("-std=c++17", "-O2", "-fPIC", "-pthread", "-fvisibility=hidden", "-ffp-contract=fast")
INSTRUCTION_SETS: dict[str, tuple[str, ...]] = {"portable": ("-DSIMD_LANES=4",)}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS["avx2"] = ("-DSIMD_LANES=8", "-mavx2", "-mfma")
    INSTRUCTION_SETS["avx512"] = ("-DSIMD_LANES=16", "-mavx512f")
_TENSORFLOW = "libtensorflow_framework.so.2"


def find_library(name: str = ALL_OPS) -> Path:
    """The library that the wheel carries, or else the one in the cache, which is built if it is missing."""
    if (SOURCES / name).is_file():
        return SOURCES / name
    return cached_file(Path(fingerprint(), name), lambda library: build_libraries(library.parent))


def cached_file(relative: Path, make: Callable[[Path], None]) -> Path:
    """That file of the cache. If it is missing, `make` gets its path and must write it."""
    if os.path.isfile(cached := _user_cache() / relative):
        return cached
    try:
        cached = cached if _is_writable(cached) else _temporary_cache() / relative
        if not cached.is_file():
            make(cached)
    except OSError as error:
        raise UserError(f"Cannot make {relative.name}: {cause_of(error)}. Set TMPDIR to a folder with room.") from None
    return cached


def export_libraries(op: str, listing: Path | None) -> None:
    """Copies the libraries of an op and of its gradient to a folder beside `listing`, which gets their paths."""
    if op not in DECODER_OPS:
        raise UserError(f"There is no native op {op!r}. {suggest(op, DECODER_OPS)}")
    folder = (listing.parent if listing else Path()).resolve() / "native_op_libraries"
    paths = "\n".join(str(_publish(find_library(f"{name}.so"), folder)) for name in _with_gradient(op))
    if listing:
        write_text(listing, paths + "\n")
    log.info(paths)


def build_libraries(folder: Path) -> None:
    """Writes every library into `folder`. Each appears at once and whole, so several builds may run together."""
    if sys.platform != "linux":
        raise UserError("The native ops are only built on Linux.")
    with tempfile.TemporaryDirectory() as scratch_name, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        scratch = Path(scratch_name)
        sources = [*sorted(SOURCES.glob("kernels/*.cc")), *sorted(SOURCES.glob("ops/*.cc"))]
        units = {f"{source.parent.name}_{source.stem}": [str(source)] for source in sources}
        for name, flags in INSTRUCTION_SETS.items():
            units[f"simd_{name}"] = [f"-DSIMD_NAME={name}", *flags, str(SOURCES / "simd" / "simd.cc")]
        commands = [[*COMPILE_FLAGS, f"-I{SOURCES}", "-c", *unit, "-o", f"{name}.o"] for name, unit in units.items()]
        # Linking an empty stand-in records the name of TensorFlow's library, but no symbol versions of one release.
        commands.append(["-shared", "-x", "c++", os.devnull, f"-Wl,-soname,{_TENSORFLOW}", "-o", _TENSORFLOW])
        list(pool.map(lambda command: _compile_or_fail(command, scratch), commands))

        # A file in ops/ that is named like an op registers it, so only the libraries that want the op link it.
        ops = [f"{name}.o" for name in units if name.startswith("ops_") and name[4].isupper()]
        shared = [f"{name}.o" for name in units if f"{name}.o" not in ops]
        libraries = {f"{name}.so": [f"ops_{name}.o"] for op in DECODER_OPS for name in _with_gradient(op)}
        libraries[ALL_OPS] = ops
        for library in pool.map(lambda name: _link(name, [*libraries[name], *shared], scratch), libraries):
            _publish(library, folder)


def _with_gradient(op: str) -> tuple[str, str]:
    return op, f"GradOf{op}"


def _link(name: str, objects: Sequence[str], scratch: Path) -> Path:
    # nodelete: the pool's threads outlive any dlclose.
    flags = ["-shared", "-pthread", "-Wl,-z,nodelete", "-Wl,--no-as-needed"]
    _compile_or_fail([*flags, *objects, _TENSORFLOW, "-o", name], scratch)
    return scratch / name


def call_compiler(
    arguments: Sequence[str], *, folder: Path | None = None, code: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs the user's C++ compiler, with `code` as its standard input."""
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    try:
        return subprocess.run(
            [*compiler, *arguments], cwd=folder, input=code, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise UserError(
            f"Cannot run the C++ compiler {compiler[0]}: {error.strerror}. Install g++ or clang++, or set CXX."
        ) from None


def _compile_or_fail(arguments: Sequence[str], folder: Path) -> None:
    result = call_compiler(arguments, folder=folder)
    if result.returncode != 0:
        lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[-1])
        raise UserError(f"{result.args[0]} cannot build the native ops: {cause}")


def _publish(library: Path, folder: Path) -> Path:
    with atomic_path(folder / library.name) as scratch:
        shutil.copy(library, scratch)
    return folder / library.name


def fingerprint(*more: object) -> str:
    """Names `more`, and all that a CPU library depends on. Different systems may share one home folder."""
    digest = hashlib.sha256(repr((platform.machine(), platform.libc_ver(), more)).encode())
    for path in [Path(__file__), *sorted([*SOURCES.glob("*/*.cc"), *SOURCES.glob("*/*.h")])]:
        if path.parent.name != "cuda":
            digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "returnn_tf")


def _is_writable(file: Path) -> bool:
    if file.parts[0] == "~":  # this user has no home
        return False
    try:
        require_writable(file)
    except UserError:
        return False
    return True


def _temporary_cache() -> Path:
    folder = Path(tempfile.gettempdir(), f"returnn_tf-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():  # we would run whatever its owner puts there
        raise UserError(f"{folder} belongs to another user. Set XDG_CACHE_HOME to a folder that you can write.")
    return folder
