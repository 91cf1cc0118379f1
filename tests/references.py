"""Recurrences and attention in plain NumPy, for one sequence."""

import itertools

import numpy as np
from harness import sigmoid, softmax


def lstm(terms, recurrent, order="jifo", forget_bias=0):
    """Returns h for all frames, the last c and the last h."""
    h = c = np.zeros(len(recurrent))
    outputs = np.zeros((len(terms), len(h)))
    for t, term in enumerate(terms):
        gate = dict(zip(order, np.split(term + h @ recurrent, 4), strict=True))
        c = sigmoid(gate["f"] + forget_bias) * c + sigmoid(gate["i"]) * np.tanh(gate["j"])
        outputs[t] = h = sigmoid(gate["o"]) * np.tanh(c)
    return outputs, c, h


def gru(x, parameters):
    def affine(name, *inputs):
        scope = f"output/rec/gru_cell/{name}"
        return np.concatenate(inputs) @ parameters[f"{scope}/kernel"] + parameters[f"{scope}/bias"]

    h = np.zeros(len(parameters["output/rec/gru_cell/candidate/bias"]))
    outputs = np.zeros((len(x), len(h)))
    for t, frame in enumerate(x):
        reset, update = np.split(sigmoid(affine("gates", frame, h)), 2)
        outputs[t] = h = update * h + (1 - update) * np.tanh(affine("candidate", frame, reset * h))
    return outputs


def grid_lstm(x, parameters, scope):
    """Place by place, from the top left. Row and column 0 of h and c are the border."""
    w, b, above, left = (parameters[f"{scope}/{name}"] for name in ("W_re", "b", "Vv_re", "Vh_re"))
    h, c = np.zeros((2, x.shape[0] + 1, x.shape[1] + 1, len(above)))
    for row, column in np.ndindex(x.shape[:2]):
        *gates, j = np.split(x[row, column] @ w + b + h[row, column + 1] @ above + h[row + 1, column] @ left, 5)
        i, f, m, o = map(sigmoid, gates)
        c[row + 1, column + 1] = f * (m * c[row + 1, column] + (1 - m) * c[row, column + 1]) + i * np.tanh(j)
        h[row + 1, column + 1] = o * np.tanh(c[row + 1, column + 1])
    return h[1:, 1:]


def twod_lstm(source, target, parameters, layer):
    """With the pooling "last"."""
    shape = (len(target), len(source))
    parts = [np.broadcast_to(x, (*shape, x.shape[-1])) for x in (source[None], target[:, None])]
    h = grid_lstm(np.concatenate(parts, -1), parameters, f"{layer}/rec-twod")
    return h[:, -1] if len(source) else h.sum(1)


def mdlstm(image, parameters):
    results = []
    for (vertical, down), (horizontal, right) in itertools.product(
        [("down", 1), ("up", -1)], [("right", 1), ("left", -1)]
    ):
        results.append(
            grid_lstm(image[::down, ::right], parameters, f"output/{vertical}_{horizontal}")[::down, ::right]
        )
    return np.mean(results, axis=0)


def self_attention(x, qkv, heads, key_size, left_only=False, shifts=None):
    outputs = []
    for matrix in np.split(qkv, heads, axis=1):
        query, key, value = np.split(x @ matrix, [key_size, 2 * key_size], axis=1)
        energy = query @ key.T + (0 if shifts is None else np.einsum("qf,qkf->qk", query, shifts))
        if left_only:
            energy = np.where(np.tri(len(x), dtype=bool), energy, -np.inf)
        outputs.append(softmax(energy / np.sqrt(key_size)) @ value)
    return np.concatenate(outputs, axis=1)


def sinusoids(positions, size):
    half = size // 2
    angles = np.asarray(positions)[:, None] / 10000 ** (np.arange(half) / (half - 1))
    return np.concatenate([np.sin(angles), np.cos(angles), np.zeros((len(angles), size % 2))], axis=1)
