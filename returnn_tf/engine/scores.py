"""Scores and errors, summed over the batches of a pass and named as in RETURNN's learning-rate file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from returnn_tf.graph.value import Value
from returnn_tf.network.loss import Score

_KINDS = ("score", "error")


def score_results(scores: Iterable[Score]) -> dict[Hashable, Value]:
    """What a program must compute for `Totals`."""
    parts = ((kind, score) for score in scores for kind in (*_KINDS, "count"))
    return {(kind, score.layer): value for kind, score in parts if (value := getattr(score, kind)) is not None}


def added(tables: Iterable[Mapping[Any, float]]) -> defaultdict[Any, float]:
    sums: defaultdict[Any, float] = defaultdict(float)
    for table in tables:
        for key, value in table.items():
            sums[key] += value
    return sums


class Totals:
    def __init__(self, sums: Iterable[tuple[str, str, float]] = (), *, with_exp: bool = False) -> None:
        """`with_exp` adds the exponential of each score, which is a perplexity."""
        self.sums = defaultdict(float, {(kind, layer): total for kind, layer, total in sums})
        self._with_exp = with_exp

    def add(self, results: Mapping[Any, np.ndarray]) -> None:
        for key, value in results.items():
            if isinstance(key, tuple) and key[0] in (*_KINDS, "count"):
                self.sums[key] += float(value)

    def by_layer(self, kind: str) -> dict[str, float]:
        layers = [layer for found, layer in self.sums if found == kind]
        means = {layer: self.sums[kind, layer] / (self.sums["count", layer] or 1) for layer in layers}
        if kind == "score" and self._with_exp:
            with np.errstate(over="ignore"):
                means |= {f"{layer}:exp": float(np.exp(mean)) for layer, mean in means.items()}
        return means

    def named(self, prefix: str = "") -> dict[str, float]:
        """The layer is in a key only if there are several of its kind."""
        named: dict[str, float] = {}
        for kind in _KINDS:
            means = self.by_layer(kind)
            named |= {prefix + kind + f"_{layer}" * (len(means) > 1): mean for layer, mean in means.items()}
        return named

    def __str__(self) -> str:
        return ", ".join(f"{key} {value:.4g}" for key, value in self.named().items())
