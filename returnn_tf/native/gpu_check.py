"""Compares a fast LSTM on a GPU with the stock ops on the CPU. It runs as a child process, which may crash or hang.

python -m returnn_tf.native.gpu_check KERNEL GPU_NUMBER [CUDA_LIBRARY]
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from returnn_tf.errors import UserError
from returnn_tf.native.gpu import load_cuda_library
from returnn_tf.native.gpu_lstm import KERNELS, Kernel
from returnn_tf.native.lstm import lstm

_RESULTS = ("y", "the last c", *(f"the gradient of {name}" for name in ("x", "w", "y0", "c0")))
_TOLERANCE = 2e-4  # of the largest value


class Case(NamedTuple):
    frames: int
    batch: int
    units: int
    step: int


# Between them, they take each branch of our kernel.
CASES = (
    Case(12, 5, 20, 1),  # partly filled tiles
    Case(9, 100, 264, -1),  # several copies of the weights; 1 to 4 tiles at a time, or more
    Case(4, 44, 1024, 1),  # the most that fits on chip, on GPUs where it does
    Case(7, 9, 13, -1),  # stepwise
    Case(0, 3, 8, 1),
    Case(3, 0, 8, 1),
)


def compare(kernel: Kernel, device: str, cases: Sequence[Case] = CASES) -> None:
    """Raises a UserError that names the first difference."""
    for case in cases:
        arrays = _arrays(case)
        with tf.device("CPU:0"):
            stock = functools.partial(lstm, step=case.step, native=False)
            expected = _differentiate(stock, *map(tf.constant, arrays))
        with tf.device(device):
            traced = tf.function(_differentiate, autograph=False)
            found = traced(functools.partial(kernel, step=case.step), *map(tf.constant, arrays))
        for name, got, want in zip(_RESULTS, map(np.asarray, found), map(np.asarray, expected), strict=True):
            limit = _TOLERANCE * np.abs(want).max(initial=1)
            if got.shape != want.shape or not np.all(np.abs(got - want) <= limit):
                raise UserError(f"It differs from the stock ops in {name}, for {case}.")


def _arrays(case: Case) -> list[np.ndarray]:
    """x, w, y0, c0, the mask, and the gradients of both results. Masks have holes, and the padding holds NaN."""
    rng, (frames, batch, n, _) = np.random.default_rng(0), case
    lengths = rng.permutation(np.linspace(0, frames, batch).round())
    mask = (np.arange(frames)[:, None] < lengths) & (rng.random((frames, batch)) < 0.9)
    x = np.where(mask[:, :, None], rng.normal(size=(frames, batch, 4 * n)), np.nan)
    y0, c0, d_last_c = rng.normal(size=(3, batch, n))
    w, d_y = rng.normal(size=(n, 4 * n)) / n**0.5, rng.normal(size=(frames, batch, n))
    return [array.astype(np.float32) for array in (x, w, y0, c0, mask, d_y, d_last_c)]


def _differentiate(function: Callable[..., Sequence[tf.Tensor]], *tensors: tf.Tensor) -> list[tf.Tensor]:
    *inputs, mask, d_y, d_last_c = tensors
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        results = list(function(*inputs, mask))
    return [*results, *tape.gradient(results, inputs, [d_y, d_last_c], unconnected_gradients="zero")]


def main(kernel: str, number: str, library: str | None = None) -> None:
    gpus = tf.config.list_physical_devices("GPU")
    if int(number) >= len(gpus):
        raise UserError(f"TensorFlow finds no GPU {number}.")
    tf.config.set_visible_devices(gpus[int(number)], "GPU")
    tf.config.experimental.set_memory_growth(gpus[int(number)], True)
    tf.config.experimental.enable_tensor_float_32_execution(False)  # its rounding would hide small faults
    if library:
        load_cuda_library(library)
    compare(KERNELS[kernel], "GPU:0")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except (UserError, tf.errors.OpError) as error:
        # TensorFlow puts the cause after a traceback, and before the name of the node.
        print(error.message.partition("\n\t [[")[0].strip().rpartition("\n")[2])
        sys.exit(1)
