"""Losses and measures by their definitions, in plain Python."""

import itertools
import math
from collections import Counter

import numpy as np


def log_softmax(x):
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def ctc_paths(log_probs, labels, label_loop=True):
    """(score, path) of every path that spells the labels. The blank is the last class."""
    frames, blank = len(log_probs), log_probs.shape[1] - 1
    found = []
    for path in itertools.product({*labels, blank}, repeat=frames):
        runs = [label for label, _ in itertools.groupby(path)] if label_loop else path
        if [label for label in runs if label != blank] == list(labels):
            found.append((sum(float(log_probs[t, label]) for t, label in enumerate(path)), path))
    return found


def best_path(log_probs, labels):
    return max(ctc_paths(log_probs, labels), default=(0.0, (0,) * len(log_probs)))


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def bleu(found, wanted):
    if len(found) == 0:
        return 0.0
    log_precisions, misses = 0.0, 0
    for n in range(1, min(4, len(found)) + 1):
        mine, theirs = (Counter(tuple(x[i : i + n]) for i in range(len(x) - n + 1)) for x in (found, wanted))
        matches = (mine & theirs).total()
        misses += not matches
        log_precisions += math.log((matches or 0.5**misses) / mine.total())
    return math.exp(log_precisions / 4 + min(1 - len(wanted) / len(found), 0))
