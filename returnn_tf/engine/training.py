"""The tasks "train" and "initialize_model"."""

from __future__ import annotations

import time
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from returnn_tf.config import Config
from returnn_tf.engine import checkpoints
from returnn_tf.engine.checkpoints import DEFAULT_EPOCHS, Checkpoint
from returnn_tf.engine.cleanup import Cleanup
from returnn_tf.engine.evaluation import Datasets
from returnn_tf.engine.guards import deferred_signals, only_run_on
from returnn_tf.engine.machine import open_checkpoint
from returnn_tf.engine.parameters import Loader, carried_over, in_checkpoint, parameters_of, random_seed
from returnn_tf.engine.reports import Reports
from returnn_tf.engine.schedule import Schedule
from returnn_tf.engine.stages import Stages, use_stage
from returnn_tf.engine.state import State
from returnn_tf.engine.storage import Storage
from returnn_tf.engine.team import Team
from returnn_tf.engine.trainer import TRAINING, Trainer
from returnn_tf.errors import UserError
from returnn_tf.files import DamagedFile
from returnn_tf.graph.primitives.sources import GLOBAL_STEP
from returnn_tf.log import log
from returnn_tf.network import Mode, compile_network
from returnn_tf.startup import configure_tensorflow, start_tensorflow

_SECONDS_BETWEEN_SNAPSHOTS = 1800


def initialize_model(config: Config) -> None:
    use_stage(config, 1)
    parameters = parameters_of([compile_network(config, mode) for mode in (TRAINING, Mode(score=True))])
    if (model := checkpoints.model_name(config)) is None:
        raise UserError("Set `model` to the name under which to save the checkpoint.")
    loader = Loader(config, parameters, init_for_train=False)
    start_tensorflow(config)
    from returnn_tf.backend.model import write_checkpoint

    write_checkpoint(Path(model), in_checkpoint(loader.values(None), parameters))
    log.info(f"Wrote {model}")


def train(config: Config, team: Team) -> None:
    model = checkpoints.model_name(config)
    with only_run_on(Path(model)) if model and team.workers.writes else nullcontext():
        Training(config, model, team).run()


class Training:
    """The epochs of a run, from wherever an earlier one stopped. Every worker goes through all of this."""

    def __init__(self, config: Config, model: str | None, team: Team) -> None:
        self._config, self._datasets, self._team, self._workers = config, Datasets(config), team, team.workers
        self._stages, self._schedule = Stages(config), Schedule(config, writes=team.workers.writes)
        self._storage = Storage(model, writes=team.workers.writes) if model else None
        self._reports = Reports(config, model)
        self._cleanup = Cleanup.from_config(config)
        self._last_epoch = config.get("num_epochs", int, DEFAULT_EPOCHS)
        self._save_interval = config.count("save_interval", 1)
        self._snapshot_interval = config.get("save_state_seconds", float, _SECONDS_BETWEEN_SNAPSHOTS)

    def run(self) -> None:
        for stage in self._stages.known_ahead():
            self._stages.enter(stage)
            compile_network(self._config, TRAINING)
        state = self._resume()
        first = state.epoch + (state.batches is None)
        if first > self._last_epoch:
            log.info(f"All {self._last_epoch} epochs are trained already.")
        for epoch in range(first, self._last_epoch + 1):
            if not self._stages.of(epoch).same_as(self._stage):
                self._change_net(epoch)
            self._train_epoch(epoch, state)
            self._conclude(epoch)

    def _resume(self) -> State:
        saved = checkpoints.for_training(self._config)
        for checkpoint in saved:
            try:
                return self._start(checkpoint)
            except DamagedFile as error:
                if checkpoint is saved[-1]:  # a new training would replace the files and the scores
                    mend = "No other checkpoint can take its place. Restore it, or move it away to train anew."
                    raise UserError(f"{error} {mend}") from None
                log.warning(f"Warning: {error} It is passed over.")
        return self._start(None)

    def _start(self, own: Checkpoint | None) -> State:
        """From one of the model's checkpoints or from the beginning, and from the snapshot after that."""
        config, storage = self._config, self._storage
        snapshot = storage and storage.snapshot_after(own)
        if storage and snapshot and snapshot.epoch <= self._last_epoch and not checkpoints.start_epoch(config):
            log.info(f"Loading {storage.snapshot_file}")
            state = self._from_snapshot(snapshot, storage.snapshot_file)
        elif storage and own:
            state = self._from_checkpoint(own, storage.state_beside(own))
        else:
            return self._from_beginning()
        self._schedule.recall(state.history)
        if state.batches is None:
            self._conclude(state.epoch, again=True)
        return replace(state, parameters={}, optimizer={})

    def _from_beginning(self) -> State:
        other = checkpoints.for_new_training(self._config)
        epoch = other.epoch if other else 0
        trainer = self._enter(max(epoch, 1))
        loader = Loader(self._config, trainer.parameters, init_for_train=None if epoch else True)
        if other is None:
            values = loader.new_values(lambda: configure_tensorflow(self._config))
        else:
            values = loader.values(open_checkpoint(self._config, other), other.prefix)
        trainer.start(values if epoch else values | {GLOBAL_STEP: np.zeros((), np.int64)})
        if self._storage and not epoch and self._config.get("save_epoch1_initial_model", bool, False):
            self._storage.save_initial(trainer.machine.model.values(), trainer.parameters)
        return State(epoch)

    def _from_checkpoint(self, checkpoint: Checkpoint, state: State | None) -> State:
        trainer = self._enter(checkpoint.epoch)
        loader = Loader(self._config, trainer.parameters, init_for_train=None)
        values = loader.values(open_checkpoint(self._config, checkpoint), checkpoint.prefix)
        if state is None or state.global_step != values[GLOBAL_STEP]:
            log.info(f"{checkpoint.prefix} has no state beside it, so the optimizer starts afresh.")
            state = State(checkpoint.epoch)
        trainer.start(values, state)
        return state

    def _from_snapshot(self, state: State, file: Path) -> State:
        trainer = self._enter(state.epoch)
        loader = Loader(self._config, trainer.parameters, init_for_train=None)
        configure_tensorflow(self._config)
        values = loader.values(state.parameters, file)
        trainer.start(values, state)
        return state

    def _enter(self, epoch: int) -> Trainer:
        self._stage = self._stages.of(epoch)
        self._stages.enter(self._stage)
        self._trainer = Trainer(self._config, self._datasets, self._team)
        return self._trainer

    def _change_net(self, epoch: int) -> None:
        values, old = self._trainer.machine.model.values(), self._trainer.parameters
        new, seed = self._enter(epoch), random_seed(self._config)
        new.start(carried_over(values, old, new.parameters, seed, subset=self._stage.copies_subset))

    def _start_epoch(self, epoch: int) -> float:
        """Returns its learning rate."""
        config, schedule, pretraining = self._config, self._schedule, self._stages.pretraining_epochs
        if "learning_rate" in self._stage.settings:
            schedule.history.pop(epoch, None)
            return schedule.start(epoch, config.float("learning_rate"))
        if not pretraining or epoch > pretraining + 1 or config.get("use_learning_rate_control_always", bool):
            return schedule.start(epoch)
        usual = schedule.control.default
        rate = config.float("pretrain_learning_rate", usual) if epoch <= pretraining else usual
        schedule.start(epoch, rate)  # as in RETURNN, a listed rate stays on file, though it is not used
        return rate

    def _train_epoch(self, epoch: int, state: State) -> None:
        rate, trainer = self._start_epoch(epoch), self._trainer
        began = saved_at = time.monotonic()
        with deferred_signals() as signals, closing(trainer.steps(epoch, rate, state, lambda: bool(signals))) as steps:
            for _ in steps:
                stop, is_due = self._vote(signals, time.monotonic() - saved_at >= self._snapshot_interval)
                if stop or is_due:
                    self._save(epoch, finished=False)
                    saved_at = time.monotonic()
                if stop:
                    log.info(
                        f"Stopped in epoch {epoch}." + " The same command goes on from here." * bool(self._storage)
                    )
                    self._workers.finish()
                    return
            spent = f"{time.monotonic() - began:.0f} s: {trainer.times}"
            log.info(f"epoch {epoch}: {trainer.totals} (learning rate {rate:g}, {spent})")
            self._schedule.history[epoch].error.update(trainer.totals.named("train_"))
            is_last, waits = epoch == self._last_epoch, trainer.evaluator.changes_model
            self._save(epoch, finished=True, as_checkpoint=not waits if is_last else epoch % self._save_interval == 0)
            if self._vote(signals, False)[0]:
                self._workers.finish()

    def _vote(self, signals: list[int], snapshot_is_due: bool) -> tuple[bool, bool]:
        """Whether to stop, and whether to save. A signal to one worker is a signal to all."""
        votes = self._workers.exchange((signals[:1], snapshot_is_due))
        numbers = [number for own, _ in votes for number in own]
        signals.extend(() if signals else numbers[:1])
        return bool(numbers), any(is_due for _, is_due in votes)

    def _save(self, epoch: int, *, finished: bool, as_checkpoint: bool = False) -> None:
        if self._storage is None:
            return
        state = replace(self._trainer.state(epoch, finished=finished), history=self._schedule.history)
        if as_checkpoint:
            pretraining = epoch <= self._stages.pretraining_epochs
            self._storage.save_checkpoint(state, self._trainer.parameters, pretraining=pretraining)
        else:
            self._storage.save_snapshot(state)

    def _conclude(self, epoch: int, *, again: bool = False) -> None:
        """All that follows the saving of an epoch. `again` is for a run that may have got some way with it."""
        schedule, evaluator = self._schedule, self._trainer.evaluator
        if epoch not in schedule.history:
            schedule.start(epoch)
        schedule.record(epoch, {})
        scored = all(
            any(key.startswith(f"{name}_") for key in schedule.history[epoch].error) for name in evaluator.jobs
        )
        # As in RETURNN, only the last checkpoint has what these passes do to the model.
        unsaved = epoch == self._last_epoch and self._storage is not None and self._storage.last_checkpoint != epoch
        if not (again and scored) or (evaluator.changes_model and (unsaved or epoch < self._last_epoch)):
            results = evaluator.run(self._trainer.machine, epoch).items()
            schedule.record(epoch, {key: x for name, totals in results for key, x in totals.named(f"{name}_").items()})
        if unsaved:
            self._save(epoch, finished=True, as_checkpoint=True)
        if not self._workers.writes:
            return
        schedule.check_measure(epoch)
        self._reports.write(schedule.history, epoch)
        if self._cleanup and self._storage:
            self._cleanup.run(self._storage.model, schedule.history, last_epoch=epoch)
