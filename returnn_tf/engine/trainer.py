"""One net in training: compiled, with its data and its optimizer."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import Batching
from returnn_tf.engine.diagnosis import explain_non_finite, require_finite_parameters
from returnn_tf.engine.evaluation import Datasets, Evaluator
from returnn_tf.engine.job import Job, dataset_setting
from returnn_tf.engine.machine import Machine
from returnn_tf.engine.parameters import Values, parameters_of
from returnn_tf.engine.scores import Totals, score_results
from returnn_tf.engine.state import State
from returnn_tf.errors import Place, blame, user_code
from returnn_tf.graph.primitives.sources import GLOBAL_STEP
from returnn_tf.log import log
from returnn_tf.network import Mode, compile_network
from returnn_tf.optimizers import update_rules

if TYPE_CHECKING:
    import tensorflow as tf

TRAINING = Mode(train=True, score=True)


class Trainer:
    """Making one checks the config and the data. Only `start` needs TensorFlow."""

    def __init__(self, config: Config, datasets: Datasets) -> None:
        self._config, self._network = config, compile_network(config, TRAINING)
        objective = self._network.objective(with_penalties=not config.get("decouple_constraints", bool, False))
        self._rules = update_rules(config, self._network.parameters)
        self._dynamic_rate = config.get("dynamic_learning_rate", Callable[..., Any])
        self._stops_if_not_finite = config.get("stop_on_nonfinite_train_score", bool, True)
        self._with_exp = config.get("calculate_exp_loss", bool, False)
        dataset = datasets.open(*dataset_setting(config, "train"), config.get("batching", str, "default"))
        batching = Batching.from_config(config, role="train", frames=not self._network.looks_across_time)
        self._batching_digest = f"{zlib.crc32(repr(batching).encode()):08x}"
        results = {"objective": objective, **score_results(self._network.scores)}
        self._job = Job(self._network, results, dataset, batching)
        self.evaluator = Evaluator(config, datasets)
        self.parameters = parameters_of([self._network, self.evaluator.network])
        self.totals, self._batches = Totals(), 0

    def start(self, values: Values, saved: State | None = None) -> None:
        """What a saved state has of the parameters wins over `values`."""
        saved = saved or State(0)
        self.machine = Machine(self._config, {name: saved.parameters.get(name, x) for name, x in values.items()})
        from returnn_tf.backend.updates import Updater

        rate_of_step = self._rate_of_step if self._dynamic_rate else None
        self._updater = Updater(self.machine.model, self._rules, rate_of_step, self._stops_if_not_finite)
        state = self._updater.state
        fitting = {key: x for key, x in saved.optimizer.items() if key in state and state[key].shape == x.shape}
        for key, value in fitting.items():
            state[key].assign(value)
        if saved.optimizer and len(fitting) < len(state):
            log.info("The optimizer is not the one that was saved. What is new in it starts afresh.")
        log.info(
            f"The net has {sum(math.prod(self.parameters[name].shape) for name in self._rules):,} parameters to train"
        )

    def steps(self, epoch: int, rate: float, state: State) -> Generator[None, None, None]:
        """Trains, and yields after each batch. If the state is from within this epoch, it goes on from there."""
        from returnn_tf.backend.runner import NonFiniteLoss

        if state.epoch != epoch:
            state = State(epoch)
        elif state.batching != self._batching_digest:
            log.info(f"The settings for batches have changed, so epoch {epoch} starts over, from the saved weights.")
            state = State(epoch)
        self.totals, self._batches = Totals(state.sums, with_exp=self._with_exp), state.batches or 0
        self._updater.learning_rate.assign(rate)
        self.machine.runner(self._job.program, self._updater)
        label, status = f"epoch {epoch}", self.totals.__str__
        try:
            for _, results in self._job.run(
                self.machine, label, epoch=epoch, status=status, skip=self._batches, kept=state.kept
            ):
                self.totals.add(results)
                self._batches += 1
                yield
        except NonFiniteLoss:
            when = f"in batch {self._batches + 1} of epoch {epoch}"
            self._check_parameters(self.machine.model.values(), when)
            raise explain_non_finite(self._network, self._job, self.machine, when) from None

    def state(self, epoch: int, *, finished: bool) -> State:
        values = self.machine.model.values()
        if self._stops_if_not_finite:
            self._check_parameters(values, f"after batch {self._batches} of epoch {epoch}")
        optimizer = {key: np.asarray(variable.numpy()) for key, variable in self._updater.state.items()}
        state = State(epoch, global_step=int(values[GLOBAL_STEP]), parameters=values, optimizer=optimizer)
        if not finished:
            state.batches, state.batching = self._batches, self._batching_digest
            state.sums = [(*key, total) for key, total in self.totals.sums.items()]
            state.kept = self.machine.runner(self._job.program).kept
        return state

    def _check_parameters(self, values: Values, when: str) -> None:
        require_finite_parameters({name: values[name] for name in self._rules}, when)

    def _rate_of_step(self, rate: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        network = SimpleNamespace(global_train_step=step, get_config=lambda: self._config)
        with blame(Place.setting("dynamic_learning_rate")), user_code():
            found = self._dynamic_rate(network=network, global_train_step=step, learning_rate=rate)
            return tf.reshape(tf.cast(found, tf.float32), [])
