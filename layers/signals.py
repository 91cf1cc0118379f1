"""Spectra and filter banks. Each transform is a product with a fixed matrix, so it runs and exports anywhere."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops import framing, ragged
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.tensor import Axis, Dim

from .operands import at_least, axis_of, batch_major, floats, per_axis


def _times(x: Value, dim: Dim, matrix: np.ndarray, out: Dim) -> Value:
    return ops.linear(x, ops.constant(matrix, [dim.copy("rows"), out], x.dtype), dim=dim)


def _hann(size: int) -> np.ndarray:
    """Periodic if the size is even, and else symmetric, as TensorFlow's is."""
    return np.hanning(size + 1 - size % 2)[:size]


def _inverse_window(window: np.ndarray, shift: int) -> np.ndarray:
    """Its products with the window add up to 1 wherever all overlapping frames are there."""
    phase = np.arange(len(window)) % shift
    weight = np.bincount(phase, window**2)[phase]
    return window / np.where(weight > 0, weight, 1)


@dataclass(frozen=True, kw_only=True)
class _ShortTime(Layer):
    frame_size: int
    frame_shift: int
    fft_size: int | None = None
    """By default the frame size."""
    in_spatial_dims: Sequence[Axis] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    use_time_mask: bool = False
    """Has no effect, as padding is never seen."""

    recurrent = True

    @property
    def points(self) -> int:
        at_least(1, frame_size=self.frame_size, frame_shift=self.frame_shift, fft_size=self.fft_size)
        return self.fft_size or self.frame_size

    def time(self, ctx: Context, x: Value) -> Dim:
        (axis,) = per_axis(self.in_spatial_dims or ["T"], 1, "in_spatial_dims")
        return axis_of(ctx, x, axis, "in_spatial_dims")

    def named(self, y: Value, time: Dim) -> Value:
        tags = per_axis(self.out_spatial_dims, 1, "out_spatial_dims") if self.out_spatial_dims else [None]
        return batch_major(ragged.named(y, time, tags[0]))


@layer("stft")
class Stft(_ShortTime):
    """The complex spectrum of each frame under a Hann window: [B, T] or [B, T, 1] -> [B, frames, fft_size // 2 + 1].

    Example: {
        "samples": {"class": "slice", "from": "data", "axis": "F", "slice_end": 1},
        "output": {"class": "stft", "from": "samples", "frame_size": 4, "frame_shift": 2},
    }
    """

    def build(self, ctx: Context) -> Value:
        x, points = floats(ctx.input), self.points
        time, taps, bins = (
            self.time(ctx, x),
            ctx.dim("taps", self.frame_size),
            ctx.dim("bins", points // 2 + 1, "feature"),
        )
        if x.data.feature not in (None, time):
            if x.feature.size != 1:
                raise UserError(f"This needs samples with one channel, but its input is {x.data}.", option="from")
            x = ops.squeeze(x, x.feature)
        frames, out = framing.frames(x, time, taps, self.frame_shift, None)
        matrix = np.fft.rfft(np.diag(_hann(self.frame_size)), points)
        complex_type = np.result_type(x.dtype, np.complex64).name
        real, imaginary = (ops.cast(_times(frames, taps, m, bins), complex_type) for m in (matrix.real, matrix.imag))
        return self.named(real + imaginary * ops.constant(1j, dtype=complex_type), out)


@layer("istft")
class Istft(_ShortTime):
    """The inverse of `stft`, which is exact except near the ends: [B, frames, fft_size // 2 + 1] -> [B, T, 1].

    Example: {
        "samples": {"class": "slice", "from": "data", "axis": "F", "slice_end": 1},
        "spectra": {"class": "stft", "from": "samples", "frame_size": 4, "frame_shift": 2},
        "output": {"class": "istft", "from": "spectra", "frame_size": 4, "frame_shift": 2},
    }
    """

    def build(self, ctx: Context) -> Value:
        x, points, size = ctx.input, self.points, self.frame_size
        if "complex" not in x.dtype or x.feature.size != points // 2 + 1:
            raise UserError(f"This needs {points // 2 + 1} complex features, but its input is {x.data}.", option="from")
        time, taps = self.time(ctx, x), ctx.dim("taps", size)

        window = _inverse_window(_hann(size), self.frame_shift)

        def part(name: str, unit: complex) -> Value:
            matrix = np.fft.irfft(unit * np.eye(int(x.feature)), points) @ np.eye(points, size) * window
            return _times(ops.elementwise(name, x), x.feature, matrix, taps)

        out = framing.spread(x.extent(time), self.frame_shift, size - self.frame_shift)
        y = framing.overlap_add(part("real", 1) + part("imag", 1j), time, taps, self.frame_shift, 0, out)
        channel = ctx.dim("channel", 1, "feature")
        y = ops.broadcast(y, [channel])
        return self.named(ops.view(y, y.data.with_feature(channel)), out.dim)


@layer("mel_filterbank")
class MelFilterbank(Layer):
    """Sums a power spectrum under triangles of height 1, whose corners are evenly spaced on the mel scale.

    Example: {"class": "mel_filterbank", "from": "data", "fft_size": 10, "nr_of_filters": 2}
    """

    sampling_rate: int = 16000
    fft_size: int = 1024
    nr_of_filters: int = 80
    f_min: float | None = None
    """The lowest corner, in Hz. By default 0."""
    f_max: float | None = None
    """The highest corner. By default half the sampling rate."""

    def build(self, ctx: Context) -> Value:
        x, bins = floats(ctx.input), self.fft_size // 2 + 1
        at_least(1, sampling_rate=self.sampling_rate, fft_size=self.fft_size, nr_of_filters=self.nr_of_filters)
        if x.feature.size != bins or "complex" in x.dtype:
            raise UserError(f"This gives {bins} real bins, but the input is {x.data}.", option="fft_size")
        band = [self.f_min or 0, self.sampling_rate / 2 if self.f_max is None else self.f_max]
        if not 0 <= band[0] < band[1]:
            raise UserError(f"The band must rise from 0 Hz or more, but runs from {band[0]} to {band[1]}.")
        low, high = np.log1p(np.array(band) / 700)
        corners = 700 * np.expm1(np.linspace(low, high, self.nr_of_filters + 2))
        hertz = np.arange(bins) * self.sampling_rate / self.fft_size
        matrix = np.stack([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(self.nr_of_filters)], 1)
        return _times(x, x.feature, matrix, ctx.dim("filters", self.nr_of_filters, "feature"))


@layer("dct")
class Dct(Layer):
    """The discrete cosine transform of the features, scaled as SciPy's is.

    Example: {"class": "dct", "from": "data", "norm": "ortho"}
    """

    type: Literal[1, 2, 3, 4] = 2
    n: int | None = None
    """Cuts the features to this many, or fills them up with zeros, first."""
    norm: Literal["ortho"] | None = None

    def build(self, ctx: Context) -> Value:
        x = floats(ctx.input)
        at_least(1, n=self.n)
        size = self.n or int(x.feature)
        if self.type == 1 and (self.norm or size < 2):
            raise UserError("The type 1 takes no norm, and needs at least 2 features.", option="type")
        out = x.feature if self.n is None else ctx.dim("cosines", size, "feature")
        return _times(x, x.feature, np.eye(int(x.feature), size) @ self._matrix(size), out)

    def _matrix(self, size: int) -> np.ndarray:
        """[input, output]."""
        i, k = np.ogrid[:size, :size]
        if self.type == 1:
            return np.where(i % (size - 1), 2, 1) * np.cos(np.pi * i * k / (size - 1))
        matrix = 2 * np.cos(np.pi * (i + (self.type != 3) / 2) * (k + (self.type != 2) / 2) / size)
        if self.type == 3:
            matrix[0] /= 2
        return matrix / np.linalg.norm(matrix, axis=int(self.type == 3), keepdims=True) if self.norm else matrix
