"""What a network does besides giving results: its taps, its assignments and the state that it keeps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from returnn_tf.engine.outputs import Sequences
from returnn_tf.graph.value import Value
from returnn_tf.network import Network

Results = Mapping[Any, np.ndarray]


class Effects:
    def __init__(self, network: Network) -> None:
        self._taps = network.taps
        self._tapped = [
            {name: Sequences(network, value, (number, name)) for name, value in tap.values.items()}
            for number, tap in enumerate(network.taps)
        ]
        self.results: dict[Hashable, Value] = {("kept", name): value for name, value in network.kept.items()}
        self.results |= {("assign", name): value for name, value in network.assignments.items()}
        for values in self._tapped:
            self.results |= {key: part for value in values.values() for key, part in value.results.items()}

    @contextmanager
    def receiving(self) -> Iterator[Callable[[Sequence[str], Results], None]]:
        """For one pass over a dataset. Yields the function that takes each batch's tags and results."""
        with ExitStack() as stack:
            receivers = [stack.enter_context(tap.open()) for tap in self._taps]

            def deliver(tags: Sequence[str], results: Results) -> None:
                for receive, values in zip(receivers, self._tapped, strict=True):
                    receive(*_cut(values, tags, results))

            yield deliver


def _cut(
    values: Mapping[str, Sequences], tags: Sequence[str], results: Results
) -> tuple[list[str], dict[str, list[np.ndarray]]]:
    """Under a beam, each hypothesis is a sequence, and tags repeat."""
    rows = max(values.values(), key=lambda value: value.has_beam).rows(results)
    arrays = {name: [x.sequence(results, *row[: 1 + x.has_beam]) for row in rows] for name, x in values.items()}
    return [tags[row[0]] for row in rows], arrays
