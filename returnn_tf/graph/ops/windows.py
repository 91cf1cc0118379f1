"""Convolution and pooling. Each sequence gets the windows that it would get alone."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.elementwise import maximum, require_real, where
from returnn_tf.graph.ops.layout import fill, shift
from returnn_tf.graph.ops.masking import mask
from returnn_tf.graph.primitives.layout import Slice
from returnn_tf.graph.primitives.windows import Convolve, Pool, Sliding
from returnn_tf.graph.value import Extent, Value, bind
from returnn_tf.tensor import Dim


@dataclass(frozen=True)
class Window:
    """A window along `dim`. An int as padding adds that many frames at each end."""

    dim: Dim
    size: int
    stride: int = 1
    dilation: int = 1
    padding: Literal["same", "valid"] | int = "valid"

    def __post_init__(self) -> None:
        if min(self.size, self.stride, self.dilation) < 1 or (isinstance(self.padding, int) and self.padding < 0):
            raise UserError("A window's size, stride and dilation must be at least 1, and its padding at least 0.")

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def gain(self) -> int:
        """How many more places than frames there are for the window."""
        if self.padding == "same":
            return 0
        return 1 - self.span + (0 if self.padding == "valid" else 2 * self.padding)

    def result(self, extent: Extent) -> Extent:
        dim = (self.dim + self.gain).ceildiv_right(self.stride)
        return extent.derive(dim, lambda n: (maximum(n + self.gain, 0) + self.stride - 1) // self.stride)

    def frames_before(self, extent: Extent) -> Value | int:
        """`same` pads as little as fits, the smaller half first. With a stride, that depends on the length."""
        if self.padding != "same":
            return 0 if self.padding == "valid" else self.padding
        if self.dim.size is not None:
            return max(self.span - 1 - (self.dim.size - 1) % self.stride, 0) // 2
        if (least := max(self.span - self.stride, 0) // 2) == (self.span - 1) // 2:
            return least
        return maximum(self.span - 1 - (extent.counts - 1) % self.stride, 0) // 2


def convolve(x: Value, weights: Value, windows: Sequence[Window], *, groups: int = 1, outside: float = 0) -> Value:
    """The weights are [a tap axis for each window, features of one group, out]. Past the ends lies `outside`."""
    if x.dtype != weights.dtype:
        raise UserError(f"The filter is {weights.dtype}, but the input is {x.data}. Cast it first.")
    if not all(dim.size for dim in weights.dims):
        raise UserError(f"A filter cannot be empty, but this one is {weights.data}.")
    placed = _Placed(x, windows, outside)
    op = Convolve(placed.slidings, x.feature, weights.dims, groups)
    convolved = placed.trim(bind(op, placed.padded, weights, new=placed.computed))
    return convolved if math.isfinite(outside) else mask(convolved, 0)


def pool(x: Value, mode: Literal["max", "avg"], windows: Sequence[Window], *, outside: float | None = None) -> Value:
    """Past the ends lies `outside`. Without one, those frames are left out, but for the zeros of an int padding."""
    if not x.data.is_float:
        raise UserError(f"Pooling needs floats, but its input is {x.data}.")
    require_real(x, "Pooling")
    placed = _Placed(x, windows, outside if outside is not None else -math.inf if mode == "max" else 0)
    pooled = mask(placed.trim(bind(Pool(placed.slidings, mode), placed.padded, new=placed.computed)), 0)
    if mode == "avg" and outside is None and any(window.padding == "same" for window in windows):
        ones = fill(1, [x.extent(window.dim) for window in windows], x.dtype)
        share = pool(ones, "avg", windows, outside=0)
        return pooled / where(share > 0, share, 1)  # a dilated window can miss a short sequence
    return pooled


class _Placed:
    """x, padded so that windows which start at its first frame lie where each sequence wants them."""

    def __init__(self, x: Value, windows: Sequence[Window], outside: float) -> None:
        self.results = [window.result(x.extent(window.dim)) for window in windows]
        self.computed: list[Extent] = []
        slidings = []
        for window, result in zip(windows, self.results, strict=True):
            # TensorFlow wants room for at least one window.
            places = maximum(result.size, 1)
            size = None if result.dim.dynamic else (max(int(result.dim), 1) - 1) * window.stride + window.span
            padded = Dim.keyed(("padded", window), f"padded:{window.dim.name}", size)
            computed = Dim.keyed(("windows", window), result.dim.name, size and max(int(result.dim), 1))
            frames = Extent(padded, (places - 1) * window.stride + window.span)
            x = shift(x, window.dim, frames, -window.frames_before(x.extent(window.dim)), outside=outside)
            slidings.append(Sliding(padded, computed, window.size, window.stride, window.dilation))
            self.computed.append(Extent(computed, places))
        self.padded, self.slidings = x, tuple(slidings)

    def trim(self, y: Value) -> Value:
        for computed, result in zip(self.computed, self.results, strict=True):
            y = bind(Slice(computed.dim, result.dim), y, result.size, new=[result])
        return y
