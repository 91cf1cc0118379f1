"""A program together with a dataset: what every task runs."""

from __future__ import annotations

import copy
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any, TypeVar

from returnn_tf.config import Config
from returnn_tf.datasets import Batch, Batching, Dataset, Stream, batches, check_batch, check_streams
from returnn_tf.datasets.base import WHOLE
from returnn_tf.datasets.feeding import require_empty
from returnn_tf.engine.effects import Effects, Results
from returnn_tf.engine.machine import Machine
from returnn_tf.engine.passes import Pass, seed_from
from returnn_tf.engine.progress import Progress
from returnn_tf.engine.scores import Totals, added
from returnn_tf.engine.timing import Times
from returnn_tf.errors import UserError
from returnn_tf.graph.program import Program
from returnn_tf.graph.value import Value
from returnn_tf.network import Network

T = TypeVar("T")

_TAGS_IN_DIGEST = 64
_SAME_ORDER = "Their shares would overlap. Give all the same files, in the same order, and the same seeds."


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
        self, machine: Machine, label: str, *, epoch: int = 1, totals: Totals | None = None, times: Times | None = None
    ) -> Generator[tuple[Batch, Results], None, None]:
        """Yields each of this worker's batches with its results."""
        with self.open(machine, label, epoch=epoch, totals=totals, times=times) as own:
            yield from own

    def collect(
        self,
        machine: Machine,
        label: str,
        of_sequence: Callable[[Batch, Results, int], T],
        totals: Totals | None = None,
    ) -> Generator[T, None, None]:
        """Calls the function for each row. Worker 0 gets the values of all workers, in the order of the dataset."""
        with self.open(machine, label, totals=totals) as own:
            values = (of_sequence(batch, results, row) for batch, results in own for row in range(len(batch.tags)))
            yield from machine.team.workers.collect(values)

    @contextmanager
    def open(
        self,
        machine: Machine,
        label: str,
        *,
        epoch: int = 1,
        totals: Totals | None = None,
        times: Times | None = None,
        skip: int = 0,
        sharded: bool = True,
    ) -> Iterator[Pass]:
        """The pass after `skip` batches. When it has ended well, `totals` and `times` are the sums over all workers."""
        workers, totals, times = machine.team.workers, totals or Totals(), times or Times()
        for replica in machine.replicas:
            replica.runner(self.program).kept = {}
        shard = (workers.rank, workers.count) if sharded else WHOLE
        if shard != WHOLE and self.dataset.random_access:
            with times.of("data"):
                workers.agree(f"the order of {self.dataset.name}", self._order_digest(epoch), _SAME_ORDER)
        remaining = batches(self.dataset, epoch, self._streams, self.batching, skip=skip, shard=shard)
        with closing(remaining), Progress(label) as progress, self._effects.receiving(workers) as deliver:

            def on_results(batch: Batch, results: Results) -> None:
                deliver(batch.tags, results)
                totals.add(results)
                progress.show(batch.progress, totals.__str__)

            own = Pass(machine, self.program, map(self._checked, remaining), epoch, skip, times, on_results)
            yield own
        done, sums, seconds = zip(*workers.exchange((own.done, dict(totals.sums), dict(times.seconds))), strict=True)
        totals.sums, times.seconds = added(sums), added(seconds)
        if not any(done):
            require_empty(self.dataset, epoch)

    def _checked(self, batch: Batch) -> Batch:
        check_batch(batch, self._streams)
        return batch

    def _order_digest(self, epoch: int) -> str:
        order = self.dataset.order(epoch)
        samples = self.dataset.tags(order[:: len(order) // _TAGS_IN_DIGEST + 1])
        return f"{len(order)} sequences with the digest {seed_from(samples):x}"


def dataset_setting(config: Config, key: str, default: str | None = None) -> tuple[str, Any]:
    """The name and value of a dataset. The setting may also be the name of another, such as "dev"."""
    spec = config.typed_value(key) or default
    name = spec if isinstance(spec, str) and spec.isidentifier() and (spec == default or config.has(spec)) else key
    if config.typed_value(name) is None:
        raise UserError(f"There is no dataset for this task. Set {key}" + (f" or {name}." if name != key else "."))
    return name, config.typed_value(name)
