"""The CUDA kernel on PyTorch's tensors, and its comparison with a float64 reference."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from cuda_interface import PATHS, DoesNotFit, Interface, Lstm
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from returnn_tf.native.cuda_build import cuda_library

TOLERANCE = 5e-5  # of the largest value
RESULTS = ("y", "c", "gates", "last_c", "d_x", "d_w", "d_y0", "d_c0")
# (frames, batch, units): empty axes, partly filled tiles, 1 to 5 tiles in a block, and what never fits on chip.
SIZES = (
    *((0, 3, 8), (3, 0, 8), (3, 2, 0), (1, 1, 4), (1, 5, 1), (9, 7, 13), (12, 9, 20), (40, 3, 128)),
    *((6, 300, 132), (5, 70, 500), (4, 37, 1024), (3, 9, 2048)),
)


def build() -> Interface:
    square = torch.ones(8, 8, device="cuda")
    (square @ square).cpu()  # by now PyTorch has loaded its cuBLAS
    if not (blas := re.search(r"/\S*/libcublas(-\w+)?\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)):
        sys.exit("This PyTorch has no libcublas.so of its own. Install it with pip.")
    return Interface(cuda_library([torch.cuda.get_device_capability()], Path(blas[0])))


@dataclass
class Recurrence:
    """All tensors are contiguous float32 on the GPU, but the mask is on the host."""

    interface: Interface
    w: Tensor
    y0: Tensor
    c0: Tensor
    mask: Tensor
    start: int = 0
    step: int = 1
    path: str = "automatic"
    poison: bool = False  # fills outputs and workspace with NaN first, so that what is not written shows

    def forward(self, x: Tensor) -> list[Tensor]:
        """-> y, c, gates, last_c"""
        frames = (*self.mask.shape, len(self.w))
        results = [self._new(*shape) for shape in (frames, frames, x.shape, self.c0.shape)]
        self._call("forward", results[:3], x, results[3])
        return results

    def backward(self, results: list[Tensor], d_y: Tensor, d_last_c: Tensor) -> list[Tensor]:
        """-> d_x, d_w, d_y0, d_c0"""
        gradients = [self._new(*like.shape) for like in (results[2], self.w, self.y0, self.c0)]
        self._call("backward", results[:3], d_y, d_last_c, *gradients)
        return gradients

    def _new(self, *shape: int) -> Tensor:
        return self.w.new_full(shape, torch.nan) if self.poison else self.w.new_empty(shape)

    def _call(self, name: str, frames: list[Tensor], *arguments: Tensor) -> None:
        addresses = [tensor.data_ptr() for tensor in (self.mask, self.w, self.y0, self.c0, *frames)]
        lstm = Lstm(*self.mask.shape, len(self.w), self.start, self.step, PATHS[self.path], *addresses)
        workspace = self._new(self.interface.workspace_bytes(lstm, name == "backward") // 4)
        lstm.workspace, lstm.stream = workspace.data_ptr(), torch.cuda.current_stream().cuda_stream
        self.interface.call(name, lstm, *(tensor.data_ptr() for tensor in arguments))


def reference(lstm: Recurrence, x: Tensor, d_y: Tensor, d_last_c: Tensor) -> list[Tensor]:
    """The plain loop in float64 on the host, with gradients from autograd."""
    inputs = [tensor.cpu().double().requires_grad_() for tensor in (x, lstm.w, lstm.y0, lstm.c0)]
    x, w, y, c = inputs
    ys, cs, gates = (torch.zeros(shape, dtype=torch.float64) for shape in (d_y.shape, d_y.shape, x.shape))
    order = list(range(len(x)))[:: 1 if lstm.step > 0 else -1]
    for t in order:
        real = (lstm.mask[t, :, None] == 1) & (t in order[lstm.start :: abs(lstm.step)])
        sums = (torch.where(real, x[t], 0) + y @ w).tensor_split(4, dim=1)
        candidate, write, forget, read = sums[0].tanh(), *(part.sigmoid() for part in sums[1:])
        c = torch.where(real, forget * c + write * candidate, c)
        y = torch.where(real, read * c.tanh(), y)
        ys[t], cs[t], gates[t] = real * y, c, real * torch.cat([candidate, write, forget, read], dim=1)
    objective = (ys * d_y.cpu().nan_to_num()).sum() + (c * d_last_c.cpu()).sum()
    found = torch.autograd.grad(objective, inputs, allow_unused=True)
    gradients = [torch.zeros_like(like) if d is None else d for like, d in zip(inputs, found, strict=True)]
    return [tensor.detach() for tensor in (ys, cs, gates, c, *gradients)]


def differences(interface: Interface, device: str = "cuda") -> Iterator[tuple[str, str | None]]:
    """Each case, with what was wrong in it. Padding holds NaN."""
    torch.manual_seed(0)
    timings = (("full", 0, 1), ("ragged", 0, 1), ("ragged", 0, -1), ("holes", 1, -2))
    for (frames, batch, n), (kind, start, step) in itertools.product(SIZES, timings):
        lengths = torch.randint(frames + 1, (batch,)) if kind == "ragged" else torch.full((batch,), frames)
        mask = (torch.arange(frames)[:, None] < lengths) & (torch.rand(frames, batch) >= 0.3 * (kind == "holes"))
        x, d_y = (torch.where(mask[:, :, None], torch.randn(frames, batch, size), torch.nan) for size in (4 * n, n))
        w, (y0, c0, d_last_c) = torch.randn(n, 4 * n) / max(n, 1) ** 0.5, torch.randn(3, batch, n)
        x, d_y, w, y0, c0, d_last_c = (tensor.to(device) for tensor in (x, d_y, w, y0, c0, d_last_c))
        lstm = Recurrence(interface, w, y0, c0, mask.float(), start, step, poison=True)
        expected = reference(lstm, x, d_y, d_last_c)
        for path in PATHS:
            lstm.path = path
            try:
                results = lstm.forward(x)
                results += lstm.backward(results, d_y, d_last_c)
            except DoesNotFit:
                continue
            wrong = [name for name, *pair in zip(RESULTS, results, expected, strict=True) if not is_close(*pair)]
            yield f"{path}: ({frames}, {batch}, {n}) {kind}, start {start}, step {step}", ", ".join(wrong) or None


def is_close(found: Tensor, expected: Tensor, tolerance: float = TOLERANCE) -> bool:
    largest = max(float(expected.abs().max()), 1.0) if expected.numel() else 1.0
    return bool(((found.cpu() - expected.cpu()).abs() <= tolerance * largest).all())
