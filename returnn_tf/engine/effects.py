"""What a network does besides giving results: its taps, its assignments and the state that it keeps."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from returnn_tf.cluster.workers import Workers
from returnn_tf.engine.outputs import Sequences
from returnn_tf.graph.value import Value
from returnn_tf.network import Network

Results = Mapping[Any, np.ndarray]
Cut = tuple[list[str], dict[str, list[np.ndarray]]]  # tags, and for each name an array for each of them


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
    def receiving(self, workers: Workers) -> Iterator[Callable[[Sequence[str], Results], None]]:
        """For one pass over a dataset. Yields the function that takes each batch's tags and results.

        Taps write files, so only worker 0 opens them. The others keep what they tap on disk until the pass ends.
        """
        if not self._taps:
            yield lambda tags, results: None
            return
        with ExitStack() as stack:
            receivers = [stack.enter_context(tap.open()) for tap in self._taps if workers.writes]
            spool = None if workers.writes else stack.enter_context(tempfile.TemporaryFile())

            def receive(parts: Sequence[Cut]) -> None:
                if spool:
                    pickle.dump(parts, spool)
                for receiver, part in zip(receivers, parts, strict=False):
                    receiver(*part)

            yield lambda tags, results: receive([_cut(values, tags, results) for values in self._tapped])
            for parts in workers.collect(_spooled(spool) if spool else ()):
                receive(parts)


def _spooled(file: IO[bytes]) -> Iterator[Sequence[Cut]]:
    end = file.tell()
    file.seek(0)
    while file.tell() < end:
        yield pickle.load(file)


def _cut(values: Mapping[str, Sequences], tags: Sequence[str], results: Results) -> Cut:
    """Under a beam, each hypothesis is a sequence, and tags repeat."""
    rows = max(values.values(), key=lambda value: value.has_beam).rows(results)
    arrays = {name: [x.sequence(results, *row[: 1 + x.has_beam]) for row in rows] for name, x in values.items()}
    return [tags[row[0]] for row in rows], arrays
