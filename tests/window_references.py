"""Convolution and pooling of one sequence [T, F], by their definitions."""

import numpy as np

LOWEST = np.finfo(np.float32).min  # the maximum of a window that holds no frame


def windows(x, size, stride, dilation, padding, outside):
    """[windows, size, F]."""
    span = (size - 1) * dilation + 1
    if padding == "same":
        count = -(-len(x) // stride)
        before = max((count - 1) * stride + span - len(x), 0) // 2
    else:
        before = 0 if padding == "valid" else padding
        count = len(range(0, len(x) + 2 * before - span + 1, stride))
    roomy = np.pad(x, [(before, count * stride + span), (0, 0)], constant_values=outside)
    return roomy[np.arange(count)[:, None] * stride + np.arange(size) * dilation]


def convolved(x, weights, stride=1, dilation=1, padding="same", outside=0):
    size, inputs, outputs = weights.shape
    groups, seen = x.shape[1] // inputs, windows(x, size, stride, dilation, padding, outside)
    grouped = seen.reshape(len(seen), size, groups, inputs), weights.reshape(size, inputs, groups, -1)
    return np.einsum("tkgi,kigo->tgo", *grouped).reshape(len(seen), outputs)


def pooled(x, mode, size, stride, dilation=1, padding="valid", outside=None):
    if mode == "max":
        return windows(x, size, stride, dilation, padding, LOWEST if outside is None else outside).max(1)
    sums = windows(x, size, stride, dilation, padding, outside or 0).sum(1)
    if outside is None and padding == "same":
        return sums / np.maximum(windows(np.ones_like(x), size, stride, dilation, padding, 0).sum(1), 1)
    return sums / size
