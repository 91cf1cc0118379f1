"""One pass over a dataset: this worker's batches, dealt to its replicas."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from returnn_tf.datasets import Batch
from returnn_tf.engine.effects import Results
from returnn_tf.engine.machine import Machine, Replica
from returnn_tf.engine.timing import Times
from returnn_tf.graph.program import Program


@dataclass(frozen=True)
class Feed:
    replica: Replica
    batch: Batch
    seed: int  # of its random draws

    def run(self, program: Program) -> Results:
        return self.replica.runner(program)(self.batch.data, self.batch.lengths, self.batch.tags, self.seed)


class NonFiniteBatch(Exception):
    def __init__(self, feed: Feed) -> None:
        self.feed = feed


@dataclass
class Pass:
    machine: Machine
    program: Program
    batches: Iterator[Batch]
    epoch: int
    done: int  # batches of this worker
    times: Times
    on_results: Callable[[Batch, Results], None]

    def take(self) -> list[Feed]:
        """A batch for each replica, or for the first few when the data runs out."""
        machine, workers = self.machine, self.machine.team.workers
        with self.times.of("data"):
            taken = zip(machine.replicas, self.batches, itertools.count(self.done), strict=False)
            return [
                Feed(replica, batch, seed_from(machine.seed, self.epoch, number * workers.count + workers.rank))
                for replica, batch, number in taken
            ]

    def run(self, feeds: Sequence[Feed]) -> list[Results]:
        with self.times.of("compute"):
            results = self.machine.at_once(self._run_one, feeds)
        self.done += len(feeds)
        for feed, found in zip(feeds, results, strict=True):
            self.on_results(feed.batch, found)
        self.machine.team.workers.advance()
        return results

    def __iter__(self) -> Iterator[tuple[Batch, Results]]:
        while feeds := self.take():
            yield from zip([feed.batch for feed in feeds], self.run(feeds), strict=True)

    def _run_one(self, feed: Feed) -> Results:
        from returnn_tf.backend.runner import NonFiniteLoss

        try:
            return feed.run(self.program)
        except NonFiniteLoss:
            raise NonFiniteBatch(feed) from None


def seed_from(*parts: object) -> int:
    """40 bits, which leaves room for the steps of a loop."""
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=5).digest(), "little")
