"""Turns samples into features: raw, MFCC or a mel filterbank. Computed in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from returnn_tf.datasets.perturbation import Perturbation
from returnn_tf.datasets.reading import FileName, existing_file, numbered_entries
from returnn_tf.errors import UserError, blame, user_code
from returnn_tf.options import check_options, from_options

_DELTA_FRAMES = 9
_MFCC_RANGE_DB = 80
_LEAST_DEVIATION = 0.01
# The mel scale is linear up to this point, and logarithmic above.
_KNEE_HZ, _KNEE_MEL, _LOG_STEP = 1000, 15, math.log(6.4) / 27

Statistic = FileName | float | np.ndarray | list[float] | None


@dataclass(frozen=True, kw_only=True, eq=False)
class AudioFeatures:
    """The `audio` options of a dataset. Lengths are in seconds."""

    features: Literal["mfcc", "log_mel_filterbank", "db_mel_filterbank", "raw"] = "mfcc"
    num_feature_filters: int | None = None
    window_len: float = 0.025
    step_len: float = 0.01
    feature_options: dict[str, Any] | None = None
    with_delta: int = 0
    norm_mean: Statistic = None
    norm_std_dev: Statistic = None
    join_frames: int | None = None
    preemphasis: float | None = None
    peak_normalization: bool = True
    sample_rate: int | None = None
    num_channels: Literal[1] | None = None
    pre_process: Callable[..., Any] | None = None
    post_process: Callable[..., Any] | None = None
    random_permute: bool | dict[str, Any] | None = None

    unsupported: ClassVar[tuple[str, ...]] = ("random_state", "raw_ogg_opts")

    def __post_init__(self) -> None:
        _ = self._perturbation  # checks its options
        for option in ("num_feature_filters", "window_len", "step_len", "join_frames"):
            if (value := getattr(self, option)) is not None and value <= 0:
                raise UserError(f"{option} must be positive.", option=option)
        if not 0 <= self.with_delta < _DELTA_FRAMES:
            raise UserError(f"with_delta must be from 0 to {_DELTA_FRAMES - 1}.", option="with_delta")
        if self.features == "raw" and self._filters != 1:
            raise UserError("Raw samples are one feature. Remove num_feature_filters.", option="num_feature_filters")
        if self._mel_options.get("n_mels", self._filters) < self._filters:
            raise UserError("n_mels must be at least num_feature_filters.", option="feature_options")
        if (deviation := self._statistics["norm_std_dev"]) is not None and not deviation.all():
            raise UserError("A deviation of 0 cannot be divided by.", option="norm_std_dev")

    @property
    def dim(self) -> int:
        return self._filters * (self.with_delta + 1) * (self.join_frames or 1)

    @property
    def _filters(self) -> int:
        return self.num_feature_filters or (1 if self.features == "raw" else 40)

    @cached_property
    def _perturbation(self) -> Perturbation | None:
        given = self.random_permute
        return from_options(Perturbation, given if isinstance(given, dict) else {}) if given else None

    @cached_property
    def _mel_options(self) -> dict[str, Any]:
        hints: dict[str, Any] = {} if self.features == "raw" else {"fmin": float, "fmax": float | None}
        defaults = {"n_mels": 128} if self.features == "mfcc" else {}
        return defaults | check_options(self.feature_options or {}, hints | dict.fromkeys(defaults, int))

    @cached_property
    def _statistics(self) -> dict[str, np.ndarray | None]:
        """Those that are the same for all sequences. None stands for "per_seq"."""
        statistics: dict[str, np.ndarray | None] = {}
        for option, neutral in (("norm_mean", 0.0), ("norm_std_dev", 1.0)):
            given, wanted = getattr(self, option), self._filters * (self.with_delta + 1)
            if isinstance(given, str) and given == "per_seq":
                statistics[option] = None
                continue
            with blame(option=option):
                is_file = not (given is None or isinstance(given, (int, float, list, np.ndarray)))
                values = np.ravel(_read_numbers(given) if is_file else neutral if given is None else given)
                if values.size != wanted and (is_file or values.size != 1):
                    source = given if is_file else option
                    raise UserError(f"{source} has {values.size} numbers, but there are {wanted} features.")
            statistics[option] = values
        return statistics

    def frame_count(self, samples: int, rate: int) -> int:
        """The length of the result, unless random_permute or a function of the user's changes it."""
        if self.features != "raw":
            window, step = self._frame_sizes(rate)
            samples = (samples + window // 2 * 2 - window) // step + 1
        return math.ceil(samples / (self.join_frames or 1))

    def __call__(
        self, samples: np.ndarray, rate: int, tag: str, rng: Callable[[], np.random.RandomState]
    ) -> np.ndarray:
        if self.preemphasis:
            samples = samples - self.preemphasis * np.r_[0, samples[:-1]]
        if self.peak_normalization:
            samples = samples / (np.abs(samples).max() or 1)
        state = rng() if self._perturbation or self.pre_process else None
        if self._perturbation and state:
            samples = self._perturbation(samples, state)
        if self.pre_process:
            with user_code():
                samples = np.asarray(self.pre_process(audio=samples, sample_rate=rate, random_state=state), float)
            if samples.ndim != 1 or not samples.size:
                raise UserError(f"pre_process must return samples, but gave the shape {samples.shape} for {tag}.")
        values = samples[:, None] if self.features == "raw" else self._spectral(samples, rate)
        values = np.hstack([values, *(derivative(values, order) for order in range(1, self.with_delta + 1))])
        mean, deviation = self._statistics.values()
        values = values - (values.mean(axis=0) if mean is None else mean)
        values = values / (np.maximum(values.std(axis=0), _LEAST_DEVIATION) if deviation is None else deviation)
        if self.join_frames:
            values = np.pad(values, [(0, -len(values) % self.join_frames), (0, 0)], "edge").reshape(-1, self.dim)
        if self.post_process:
            with user_code():
                values = self.post_process(values.astype(np.float32), seq_name=tag)
        return np.asarray(values, np.float32)

    def _frame_sizes(self, rate: int) -> tuple[int, int]:
        window, step = int(self.window_len * rate), int(self.step_len * rate)
        if min(window, step) < 1:
            raise UserError(f"window_len and step_len must each span a sample, at {rate} samples a second.")
        return window, step

    def _spectral(self, samples: np.ndarray, rate: int) -> np.ndarray:
        window, step = self._frame_sizes(rate)
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, window // 2), window)[::step]
        spectrum = np.fft.rfft(frames * np.hanning(window + 1)[:-1])
        options = self._mel_options
        band = options.get("fmin", 0), options.get("fmax") or rate / 2
        mel = (spectrum.real**2 + spectrum.imag**2) @ mel_filters(
            rate, window, options.get("n_mels", self._filters), *band
        )
        if self.features == "log_mel_filterbank":
            return np.log(np.maximum(mel, 1e-3))
        decibels = 10 * np.log10(np.maximum(mel, 1e-10))
        if self.features == "db_mel_filterbank":
            return 2 * decibels
        cepstrum = np.maximum(decibels, decibels.max() - _MFCC_RANGE_DB) @ _cosines(mel.shape[1], self._filters)
        cepstrum[:, 0] = np.sqrt(np.mean(frames**2, axis=1))
        return cepstrum


def _read_numbers(name: FileName) -> list[float]:
    path = existing_file(name)
    numbers: list[float] = []
    for number, line in numbered_entries(path):
        try:
            numbers += map(_finite_number, line.split("#")[0].split())
        except ValueError:
            raise UserError(f"{path}:{number}: {line!r:.60} is not a list of numbers such as -1.5.") from None
    return numbers


def _finite_number(word: str) -> float:
    if not abs(number := float(word)) <= float(np.finfo(np.float32).max):
        raise ValueError(word)
    return number


@functools.lru_cache(16)
def mel_filters(rate: int, window: int, count: int, lowest: float, highest: float) -> np.ndarray:
    """[frequencies, count]: triangles of area 1, evenly spaced on Slaney's mel scale."""
    if not 0 <= lowest < highest:
        raise UserError(f"fmin ({lowest} Hz) must lie between 0 and fmax ({highest} Hz).")
    ends = [
        _KNEE_MEL + math.log(hz / _KNEE_HZ) / _LOG_STEP if hz > _KNEE_HZ else hz * _KNEE_MEL / _KNEE_HZ
        for hz in (lowest, highest)
    ]
    mels = np.linspace(ends[0], ends[1], count + 2)
    corners = np.where(mels > _KNEE_MEL, _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_STEP), mels * _KNEE_HZ / _KNEE_MEL)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(window, 1 / rate)[:, None]
    return np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak)).clip(0) * 2 / (right - left)


@functools.lru_cache(16)
def _cosines(size: int, count: int) -> np.ndarray:
    """[size, count]: the orthonormal DCT-II, but for the scale of its first coefficient, which is not used."""
    return math.sqrt(2 / size) * np.cos(np.pi / size * np.outer(np.arange(size) + 0.5, np.arange(count)))


def derivative(values: np.ndarray, order: int) -> np.ndarray:
    """That of the least-squares polynomial of degree `order` through the 9 nearest frames, or through all there are."""
    width = min(_DELTA_FRAMES, len(values))
    if width <= order:
        return np.zeros_like(values)
    weights = math.factorial(order) * np.linalg.pinv(np.vander(np.arange(width) - width // 2, order + 1))[0]
    inner = np.lib.stride_tricks.sliding_window_view(values, width, axis=0) @ weights
    return np.pad(inner, [(width // 2, (width - 1) // 2), (0, 0)], "edge")
