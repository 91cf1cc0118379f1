"""Chooses the LSTM for a GPU. A fast one is used only after it has agreed with the stock ops on that kind of GPU."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf

from returnn_tf.errors import UserError, suggest
from returnn_tf.files import write_text
from returnn_tf.log import log
from returnn_tf.native import library
from returnn_tf.native.build import fingerprint
from returnn_tf.native.cuda_build import Capability, cuda_library
from returnn_tf.toolchain import cached_file

_VARIABLE = "RETURNN_TF_GPU_LSTM"
_CHOICES = {"cuda": "our CUDA kernel", "cudnn": "cuDNN", "stock": "TensorFlow's stock ops"}  # the best comes first
_CHECK = (sys.executable, "-m", "returnn_tf.native.gpu_check")
_CHECK_SECONDS = 300


@dataclass(frozen=True)
class Gpu:
    """GPUs of one kind are equal."""

    name: str
    capability: Capability
    number: int = field(compare=False)


def native_ops() -> frozenset[str]:
    """What graphs may use on the visible GPUs. Ask before this process takes their memory: the check needs some."""
    devices = tuple(tf.config.get_visible_devices("GPU"))
    return _chosen_for(devices) if devices else frozenset()


@functools.cache
def _chosen_for(devices: tuple[tf.config.PhysicalDevice, ...]) -> frozenset[str]:
    return choose(list(dict.fromkeys(map(_describe, devices))))


def choose(gpus: Sequence[Gpu]) -> frozenset[str]:
    choices, first = list(_CHOICES), os.environ.get(_VARIABLE) or "cuda"
    if first not in choices:
        raise UserError(f"{_VARIABLE} cannot be {first!r}. {suggest(first, choices)}")
    for choice, fallback in itertools.pairwise(choices[choices.index(first) :]):
        try:
            _prepare(f"{choice}_lstm", gpus)
        except UserError as error:
            log.warning(f"The LSTM cannot use {_CHOICES[choice]}, and falls back on {_CHOICES[fallback]}. {error}")
        else:
            log.info(f"The LSTM uses {_CHOICES[choice]}, which has agreed with the stock ops on this kind of GPU.")
            return frozenset({f"{choice}_lstm"})
    return frozenset()


def build_cuda_library(capabilities: Sequence[Capability]) -> Path:
    framework = Path(tf.sysconfig.get_lib(), "libtensorflow_framework.so.2")  # it passes calls on to its cuBLAS
    flags = [flag for flag in tf.sysconfig.get_compile_flags() if flag.startswith(("-I", "-D"))]
    return cuda_library(capabilities, framework, flags, tf.__version__)


def load_cuda_library(path: str | Path) -> None:
    library.ops()  # defines the ops, to which this adds kernels
    try:
        tf.load_op_library(str(path))
    except (OSError, tf.errors.OpError) as error:
        raise UserError(f"Cannot load {path}: {' '.join(str(error).split())}") from None


def _describe(device: tf.config.PhysicalDevice) -> Gpu:
    details, number = tf.config.experimental.get_device_details(device), int(device.name.rpartition(":")[2])
    return Gpu(details.get("device_name", "GPU"), tuple(details.get("compute_capability", (0, 0))), number)


def _prepare(kernel: str, gpus: Sequence[Gpu]) -> None:
    """Only agreement is remembered, because a failure may be mended, or may have come from a busy GPU."""
    libraries = [build_cuda_library([gpu.capability for gpu in gpus])] if kernel == "cuda_lstm" else []
    for gpu in gpus:
        key = fingerprint(kernel, gpu.name, gpu.capability, libraries, _software())
        cached_file(Path("checked", key), functools.partial(_check, kernel, gpu, libraries))
    for path in libraries:
        load_cuda_library(path)


def _software() -> list[object]:
    """What else a verdict depends on."""
    found: list[object] = [tf.__version__, os.environ.get("LD_LIBRARY_PATH")]
    found += [path.read_bytes() for path in sorted(Path(__file__).parent.glob("gpu_*.py"))]
    site = Path(tf.sysconfig.get_lib()).parent
    found += sorted(path.name for path in site.glob("nvidia*.dist-info"))
    with contextlib.suppress(OSError):
        found.append(Path("/proc/driver/nvidia/version").read_text())
    return found


def _check(kernel: str, gpu: Gpu, libraries: Sequence[Path], verdict: Path) -> None:
    folders = [str(Path(__file__).resolve().parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    try:
        child = subprocess.run(
            [*_CHECK, kernel, str(gpu.number), *libraries],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(folders)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_CHECK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise UserError(f"Its check on the {gpu.name} did not end in {_CHECK_SECONDS} s.") from None
    if child.returncode < 0:
        raise UserError(f"Its check on the {gpu.name} crashed: {signal.strsignal(-child.returncode)}.")
    if child.returncode > 0:
        cause = (child.stdout.strip() or child.stderr.strip()).rpartition("\n")[2]
        raise UserError(f"Its check on the {gpu.name} failed: {cause or f'exit status {child.returncode}'}")
    write_text(verdict, f"{kernel} agrees with the stock ops on the {gpu.name}.\n")
