"""A layer's results on a batch, cut into sequences."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from returnn_tf.datasets import Dataset, Vocabulary, open_vocabulary
from returnn_tf.errors import Place, blame
from returnn_tf.graph.program import by_sequence
from returnn_tf.graph.value import Value
from returnn_tf.network import Network


class Sequences:
    """Any value of a network. `key` tells its results from those of others."""

    def __init__(self, network: Network, value: Value, key: Hashable) -> None:
        self._key, self._parts = key, by_sequence(value, network.extern_data.batch)
        self.data = self._parts["value"].data
        self.has_beam = "scores" in self._parts

    @property
    def results(self) -> dict[Hashable, Value]:
        """What a program must compute."""
        return {("layer", self._key, part): value for part, value in self._parts.items()}

    def sequence(self, results: Mapping[Any, np.ndarray], *row: int) -> np.ndarray:
        """Without its padding. `row` is the place in the batch, and in the beam if there is one."""
        axes = range(len(self.data.own_axes))
        real = (slice(results["layer", self._key, axis][row] if axis in self._parts else None) for axis in axes)
        index: tuple[Any, ...] = (*row, *real)
        return np.asarray(results["layer", self._key, "value"][index])

    def rows(self, results: Mapping[Any, np.ndarray]) -> list[tuple[int, ...]]:
        return list(np.ndindex(results["layer", self._key, "value"].shape[: 1 + self.has_beam]))

    def scores(self, results: Mapping[Any, np.ndarray], row: int) -> list[float]:
        return list(results["layer", self._key, "scores"][row].tolist())


class Output(Sequences):
    def __init__(self, network: Network, layer: str) -> None:
        self.network, self.layer, self.built = network, layer, network.layers[layer]
        super().__init__(network, self.built.value, layer)

    def vocabulary(self, dataset: Dataset) -> Vocabulary | None:
        """That of the layer's target, or else of the stream whose classes it has."""
        extern_data, classes = self.network.extern_data, self.data.classes_or_feature
        same = [key for key, stream in extern_data.streams.items() if classes and stream.data.sparse == classes]
        for key in (self.built.target, *same, extern_data.default_target):
            declared = extern_data.streams.get(key or "")
            if declared is None or not (classes and declared.data.sparse and declared.data.sparse.size == classes.size):
                continue
            if vocabulary := stream_vocabulary(self.network, dataset, str(key)):
                return vocabulary
        return None


def stream_vocabulary(network: Network, dataset: Dataset, key: str) -> Vocabulary | None:
    """That in extern_data, or else the dataset's."""
    if (options := network.extern_data.streams[key].vocab) is not None:
        with blame(Place(f"extern_data {key!r}", ("extern_data", key, "vocab"))):
            return open_vocabulary(options)
    return dataset.streams[key].vocab if key in dataset.streams else None
