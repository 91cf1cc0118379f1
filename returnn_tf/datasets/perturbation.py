"""The option `random_permute`: random changes to the volume, speed, tempo and pitch of audio."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from returnn_tf.datasets.extras import import_extra
from returnn_tf.errors import UserError

_FRAME, _HOP = 2048, 512
_WINDOW = np.hanning(_FRAME + 1)[:-1]
_SEMITONES_IN_AN_OCTAVE = 12


@dataclass(frozen=True, kw_only=True)
class Perturbation:
    """Each amount is drawn evenly between its two limits. A switch is the share of sequences that get that change."""

    rnd_scale_lower: float = 0.8
    rnd_scale_upper: float = 1.0
    rnd_zoom_switch: float = 0.2
    rnd_zoom_lower: float = 0.9
    rnd_zoom_upper: float = 1.1
    rnd_zoom_order: int = 3
    rnd_stretch_switch: float = 0.2
    rnd_stretch_lower: float = 0.9
    rnd_stretch_upper: float = 1.2
    rnd_pitch_switch: float = 0.2
    rnd_pitch_lower: float = -1.0
    rnd_pitch_upper: float = 1.0

    def __post_init__(self) -> None:
        for option in ("rnd_zoom_lower", "rnd_zoom_upper", "rnd_stretch_lower", "rnd_stretch_upper"):
            if getattr(self, option) <= 0:
                raise UserError(f"{option} is a factor on time, and must be positive.", option="random_permute")
        if not 0 <= self.rnd_zoom_order <= 5:
            raise UserError("rnd_zoom_order is the degree of a spline, from 0 to 5.", option="random_permute")
        if self.rnd_zoom_switch:
            _splines()  # so that its absence shows before training

    def __call__(self, samples: np.ndarray, rng: np.random.RandomState) -> np.ndarray:
        samples = samples * rng.uniform(self.rnd_scale_lower, self.rnd_scale_upper)
        if rng.uniform() < self.rnd_zoom_switch:
            factor = max(rng.uniform(self.rnd_zoom_lower, self.rnd_zoom_upper), 1 / len(samples))
            samples = _splines().zoom(samples, factor, order=self.rnd_zoom_order)
        if rng.uniform() < self.rnd_stretch_switch:
            samples = _at_tempo(samples, rng.uniform(self.rnd_stretch_lower, self.rnd_stretch_upper))
        if rng.uniform() < self.rnd_pitch_switch:
            semitones = rng.uniform(self.rnd_pitch_lower, self.rnd_pitch_upper)
            longer = _at_tempo(samples, 2 ** (-semitones / _SEMITONES_IN_AN_OCTAVE))
            samples = np.fft.irfft(np.fft.rfft(longer), len(samples)) * len(samples) / len(longer)
        return samples


def _splines() -> Any:
    return import_extra("scipy.ndimage", extra="audio")


def _at_tempo(samples: np.ndarray, tempo: float) -> np.ndarray:
    """A phase vocoder: the spectrogram is read at another pace, and each frequency's phase goes on at its own."""
    length = max(round(len(samples) / tempo), 1)
    places = np.arange(length // _HOP + 2) * tempo
    before, share = places.astype(int), (places % 1)[:, None]
    padded = np.pad(samples, (_FRAME // 2, (before[-1] + 1) * _HOP + _FRAME))
    spectra = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(padded, _FRAME)[::_HOP] * _WINDOW)
    magnitudes = (1 - share) * np.abs(spectra[before]) + share * np.abs(spectra[before + 1])
    advances = np.angle(spectra[before + 1]) - np.angle(spectra[before])
    phases = np.angle(spectra[0]) + np.cumsum(advances, axis=0) - advances
    frames = np.fft.irfft(magnitudes * np.exp(1j * phases)) * _WINDOW
    targets = (np.arange(len(frames))[:, None] * _HOP + np.arange(_FRAME)).ravel()
    sums, weights = (np.bincount(targets, x.ravel()) for x in (frames, np.tile(_WINDOW**2, len(frames))))
    kept = slice(_FRAME // 2, _FRAME // 2 + length)
    return sums[kept] / weights[kept]
