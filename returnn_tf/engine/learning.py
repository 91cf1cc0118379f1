"""How replicas learn together. The training loop sees only `advance`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from returnn_tf.config import Config
from returnn_tf.engine.machine import Machine
from returnn_tf.engine.passes import Pass, seed_from
from returnn_tf.engine.team import Team
from returnn_tf.errors import Place, UserError
from returnn_tf.graph.program import Program
from returnn_tf.graph.value import Value, constant
from returnn_tf.network import Network

if TYPE_CHECKING:
    from returnn_tf.backend.updates import Updater


class Learning:
    """One replica, on its own. Only `start` needs TensorFlow."""

    optimizers_differ = False  # between replicas

    def __init__(self, config: Config, network: Network) -> None:
        self._penalized = not config.get("decouple_constraints", bool, False)
        self.results: dict[Hashable, Value] = {"objective": network.objective(with_penalties=self._penalized)}

    def start(self, machine: Machine, program: Program, updaters: Sequence[Updater]) -> None:
        """The program must compute `results`. There is an updater for each replica."""
        for replica, updater in zip(machine.replicas, updaters, strict=True):
            replica.runner(program, updater)

    def advance(self, batches: Pass, hurry: Callable[[], bool]) -> bool:
        """Trains on, until all replicas have the same weights again. False if none had a batch left."""
        return bool(batches.run(batches.take()))


class SummedGradients(Learning):
    """Each replica takes a batch, and all make the same update. One that has no batch left adds zeros.

    The update is that of the joined batches: a normalised loss is weighted by its share of the count, and the penalties
    count once. With `use_horovod` it is RETURNN's, which sums each replica's gradient as it is.
    """

    def __init__(self, config: Config, network: Network) -> None:
        super().__init__(config, network)
        terms: list[tuple[Value, Value | None]] = [(self.results["objective"], None)]
        if not config.get("use_horovod", bool, False):
            terms = [(x.objective, x.count if x.is_mean else None) for x in network.scores if x.objective is not None]
            if self._penalized and (penalties := network.penalties()):
                terms.append((sum(penalties[1:], penalties[0]), constant(1.0)))
        self.results = {("term", number): term for number, (term, _) in enumerate(terms)}
        counts: dict[Hashable, Value] = {number: x for number, (_, x) in enumerate(terms) if x is not None}
        self._counts = Program(counts) if counts else None

    def start(self, machine: Machine, program: Program, updaters: Sequence[Updater]) -> None:
        from returnn_tf.backend.collectives import GradientSum

        models = [replica.model for replica in machine.replicas]
        self._gradients = GradientSum(machine.team.strategy, models, updaters, len(self.results))
        for place, replica in enumerate(machine.replicas):
            replica.runner(program, self._gradients.finish(place))

    def advance(self, batches: Pass, hurry: Callable[[], bool]) -> bool:
        feeds, times, workers = batches.take(), batches.times, batches.machine.team.workers
        with times.of("compute"):
            counts = [
                {k: float(x) for k, x in feed.run(self._counts).items()} if self._counts else {} for feed in feeds
            ]
        with times.of("synchronisation"):
            all_counts = [count for of_worker in workers.exchange(counts) for count in of_worker]
        if not all_counts:
            return False
        for weights, own in zip(self._gradients.weights, counts if self._counts else (), strict=False):
            shares = {term: x / (sum(count[term] for count in all_counts) or 1) for term, x in own.items()}
            weights.assign(np.array([shares.get(term, 1) for term in range(len(self.results))], np.float32))
        batches.run(feeds)
        with times.of("synchronisation"), workers.waiting():
            self._gradients.add_up(len(feeds))
        with times.of("compute"):
            self._gradients.update(len(all_counts), seed_from(batches.machine.seed))
        return True


class AveragedParameters(Learning):
    """Each replica makes its own updates for a while. Then all take the mean of those that have made any."""

    optimizers_differ = True

    def __init__(self, config: Config, network: Network) -> None:
        super().__init__(config, network)
        self._seconds = config.get("horovod_param_sync_time_diff", float, math.inf)
        if not self._seconds >= 0:
            message = f"This is a number of seconds, unlike {self._seconds}."
            raise UserError(message, place=Place.setting("horovod_param_sync_time_diff"))
        by_time_alone = self._seconds < math.inf and config.typed_value("horovod_param_sync_step") is None
        self._steps = math.inf if by_time_alone else config.count("horovod_param_sync_step", 1)
        self._assigned = network.assignments

    def start(self, machine: Machine, program: Program, updaters: Sequence[Updater]) -> None:
        from returnn_tf.backend.collectives import ParameterMean

        super().start(machine, program, updaters)
        changing = {*updaters[0].trained, *self._assigned}
        self._average = ParameterMean(machine.team.strategy, [x.model for x in machine.replicas], changing)

    def advance(self, batches: Pass, hurry: Callable[[], bool]) -> bool:
        machine, deadline = batches.machine, time.monotonic() + self._seconds
        steps = busy = 0
        while feeds := batches.take():
            batches.run(feeds)
            steps, busy = steps + 1, max(busy, len(feeds))
            if steps >= self._steps or time.monotonic() >= deadline or hurry():
                break
        with batches.times.of("synchronisation"):
            all_busy, global_steps = zip(
                *machine.team.workers.exchange((busy, int(machine.model.global_step))), strict=True
            )
            if any(all_busy):
                with machine.team.workers.waiting():
                    self._average(busy, sum(all_busy), max(global_steps))
        return any(all_busy)


def choose_learning(config: Config, network: Network, team: Team) -> Learning:
    kind = config.get("horovod_reduce_type", Literal["grad", "param"], "grad")
    way = Learning if team.size == 1 else SummedGradients if kind == "grad" else AveragedParameters
    return way(config, network)


def adopt_weights_of_worker_0(machine: Machine) -> None:
    """A config may draw initial values with no seed."""
    workers = machine.team.workers
    if workers.count > 1:
        from returnn_tf.backend.collectives import ParameterMean

        shapes = sorted((name, tuple(x.shape)) for name, x in machine.model.variables.items())
        workers.agree("their parameters", f"the digest {seed_from(shapes):x}", "Give all the same network.")
        average = ParameterMean(machine.team.strategy, [x.model for x in machine.replicas], machine.model.variables)
        with workers.waiting():
            average(int(workers.writes), 1, int(machine.model.global_step))
