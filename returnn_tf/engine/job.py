"""A program together with a dataset: what every task runs."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Generator, Hashable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import Batch, Batching, Dataset, Stream, batches, check_batch, check_streams
from returnn_tf.engine.effects import Effects, Results
from returnn_tf.engine.machine import Machine
from returnn_tf.engine.progress import Progress
from returnn_tf.errors import UserError
from returnn_tf.graph.program import Program
from returnn_tf.graph.value import Value
from returnn_tf.network import Network


def declared_streams(network: Network, program: Program) -> dict[str, Stream]:
    """The streams that the program reads, as extern_data declares them."""
    streams = {}
    for key in program.streams:
        data = network.extern_data.streams[key].data
        dim = data.classes_or_feature
        shape = tuple(axis.size for axis in data.own_axes)
        streams[key] = Stream(dim.size if dim else None, data.sparse is not None, shape, data.dtype)
    return streams


class Job:
    batch: Batch  # the one that runs, or that ran last
    seed: int  # of its random draws

    def __init__(
        self, network: Network, results: Mapping[Hashable, Value], dataset: Dataset, batching: Batching
    ) -> None:
        self.dataset, self.batching, self._effects = dataset, batching, Effects(network)
        self.program = Program({**results, **self._effects.results})
        self._streams = declared_streams(network, self.program)
        check_streams(dataset, self._streams)

    def on(self, dataset: Dataset, batching: Batching) -> Job:
        """The same program on other data."""
        check_streams(dataset, self._streams)
        other = copy.copy(self)
        other.dataset, other.batching = dataset, batching
        return other

    def run(
        self,
        machine: Machine,
        label: str,
        *,
        epoch: int = 1,
        status: Callable[[], str] = str,
        skip: int = 0,
        kept: Mapping[str, np.ndarray] | None = None,
    ) -> Generator[tuple[Batch, Results], None, None]:
        """Yields each batch with its results. `status` gives the text beside the progress.

        `skip` and `kept` take up a pass after that many batches, with what they had left.
        """
        runner = machine.runner(self.program)
        runner.kept = dict(kept or {})
        remaining = batches(self.dataset, epoch, self._streams, self.batching, skip=skip)
        with closing(remaining), Progress(label) as progress, self._effects.receiving() as deliver:
            for number, batch in enumerate(remaining, skip):
                check_batch(batch, self._streams)
                self.batch, self.seed = batch, _seed_of_batch(machine.seed, epoch, number)
                results = runner(batch.data, batch.lengths, batch.tags, self.seed)
                deliver(batch.tags, results)
                yield batch, results
                progress.show(batch.progress, status)


def _seed_of_batch(*numbers: int) -> int:
    """40 bits, which leaves room for the steps of a loop."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=5).digest(), "little")


def dataset_setting(config: Config, key: str, default: str | None = None) -> tuple[str, Any]:
    """The name and value of a dataset. The setting may also be the name of another, such as "dev"."""
    spec = config.typed_value(key) or default
    name = spec if isinstance(spec, str) and spec.isidentifier() and (spec == default or config.has(spec)) else key
    if config.typed_value(name) is None:
        raise UserError(f"There is no dataset for this task. Set {key}" + (f" or {name}." if name != key else "."))
    return name, config.typed_value(name)
