import numpy as np
from layer_table import Row
from window_references import convolved, pooled, windows

SAMPLES = {"samples": {"class": "merge_dims", "from": "x", "axes": ["T", "F"], "keep_order": True}}
SPECTRA = {"class": "stft", "from": "samples", "frame_size": 4, "frame_shift": 2, "in_spatial_dims": ["dynamic"]}
HANN = np.array([0, 0.5, 1, 0.5])


def standardized(x, axes, epsilon=1e-6):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon) if x.size else x


def upsampled(s, p):
    x, weights = s["data"], p["output/W_native_transposed_conv"][:, 0]
    y = np.zeros((2 * len(x) + 3, 3))
    for t, frame in enumerate(x):
        y[2 * t : 2 * t + 5] += weights @ frame
    return y[1:-2] + p["output/bias"]


def restored(s, _):
    """Only the first and last frame's outer halves have no overlap to make up their weight."""
    samples = s["data"].reshape(-1, 1).copy()
    if samples.size:
        share = (HANN**2 / (HANN**2 + np.roll(HANN, 2) ** 2))[:, None]
        samples[:2] *= share[:2]
        samples[-2:] *= share[2:]
    return samples


def triangle(s, _):
    """One filter over bins that lie 1600 Hz apart, with its peak halfway to 8 kHz in mel."""
    peak = 700 * (np.sqrt(1 + 8000 / 700) - 1)
    hertz = np.arange(6) * 1600
    return s["data"] @ np.minimum(hertz / peak, (8000 - hertz) / (8000 - peak))[:, None]


def stored_statistics(s, p):
    mean, variance, gamma, beta = (p[f"output/batch_norm/v2_{key}"] for key in ("mean", "variance", "gamma", "beta"))
    return (s["data"] - mean) / np.sqrt(variance + 1e-3) * gamma + beta


ROWS = [
    Row(
        {"class": "conv", "n_out": 4, "filter_size": (3,), "padding": "same", "strides": 2, "groups": 2},
        "[B, T, F(4)]",
        lambda s, p: convolved(s["data"], p["output/W"], stride=2),
    ),
    Row(
        {"class": "pool", "mode": "max", "pool_size": (3,), "strides": 2, "padding": "same"},
        "[B, T, F(6)]",
        lambda s, _: pooled(s["data"], "max", 3, 2, padding="same"),
    ),
    Row({"class": "transposed_conv", "n_out": 3, "filter_size": [5], "strides": [2]}, "[B, T, F(3)]", upsampled),
    Row(
        {"class": "weighted_sum", "axes": "T", "size": (2,), "padding": "valid"},
        "[B, T, F(6)]",
        lambda s, p: s["data"][:-1] * p["output/W"][0] + s["data"][1:] * p["output/W"][1],
    ),
    Row({"class": "elemwise_prod", "axes": "F"}, "[B, T, F(6)]", lambda s, p: s["data"] * p["output/W"]),
    Row(
        {"class": "layer_norm"},
        "[B, T, F(6)]",
        lambda s, p: standardized(s["data"], 1) * p["output/scale"] + p["output/bias"],
    ),
    Row(
        {"class": "norm", "axes": "T", "bias": False, "epsilon": 0.1},
        "[B, T, F(6)]",
        lambda s, p: standardized(s["data"], 0, 0.1) * p["output/scale"],
    ),
    Row({"class": "math_norm", "p": 3, "axes": "T"}, "[B, F(6)]", lambda s, _: np.cbrt((abs(s["data"]) ** 3).sum(0))),
    Row(
        {"class": "batch_norm", "param_version": 2, "update_sample_only_in_training": True},
        "[B, T, F(6)]",
        stored_statistics,
    ),
    Row(
        {**SPECTRA, "fft_size": 8},
        "[B, T, F(5)] complex64",
        lambda s, _: np.fft.rfft(windows(s["data"].reshape(-1, 1), 4, 2, 1, "valid", 0)[..., 0] * HANN, 8),
        SAMPLES,
    ),
    Row(
        {"class": "istft", "from": "spectra", "frame_size": 4, "frame_shift": 2},
        "[B, T, F(1)]",
        restored,
        {**SAMPLES, "spectra": SPECTRA},
    ),
    Row({"class": "mel_filterbank", "fft_size": 10, "nr_of_filters": 1}, "[B, T, F(1)]", triangle),
    Row(
        {"class": "dct"},
        "[B, T, F(6)]",
        lambda s, _: (np.fft.fft(s["data"], 12)[:, :6] * 2 * np.exp(-1j * np.pi * np.arange(6) / 12)).real,
    ),
]
