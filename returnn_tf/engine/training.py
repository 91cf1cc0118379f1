"""The tasks "train" and "initialize_model"."""

from __future__ import annotations

import math
import time
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, open_dataset
from returnn_tf.engine import checkpoints
from returnn_tf.engine.evaluation import Evaluator, scoring_results
from returnn_tf.engine.job import Job, Machine
from returnn_tf.engine.optimizers import update_rule
from returnn_tf.engine.schedule import Schedule
from returnn_tf.engine.scores import Totals
from returnn_tf.errors import UserError
from returnn_tf.log import log
from returnn_tf.network import Mode, compile_network

TRAINING = Mode(train=True, score=True)


def initialize_model(config: Config) -> None:
    network = compile_network(config, TRAINING)
    prefix = config.get("model", str | Path)
    if not prefix:
        raise UserError("Set `model` to the name under which to save the checkpoint.")
    Machine(config, [network], None).model.save(Path(prefix))
    log.info(f"Wrote {prefix}")


def train(config: Config) -> None:
    network = compile_network(config, TRAINING)
    wanted = {"objective": network.objective(), **scoring_results(network)}
    rule, schedule = update_rule(config), Schedule(config)
    if config.typed_value("train") is None:
        raise UserError("There is no dataset to train on. Set `train`.")
    ordering = config.get("batching", str, "default")
    dataset = open_dataset(config.typed_value("train"), name="train", config=config, default_ordering=ordering)
    job = Job(
        network, wanted, dataset, Batching.from_config(config, role="train", frames=not network.looks_across_time)
    )
    evaluator = Evaluator(config)
    last_epoch, model, interval = (
        config.get("num_epochs", int, 5),
        config.get("model", str),
        config.get("save_interval", int, 1),
    )
    start = checkpoints.for_training(config, last_epoch)
    first_epoch = start.epoch + 1 if start else 1
    if first_epoch > last_epoch:
        log.info(f"All {last_epoch} epochs are trained already.")
        return

    machine = Machine(config, [network, evaluator.network], start)
    from returnn_tf.backend.updates import Updater

    updater = Updater(machine.model, [name for name, info in network.parameters.items() if info.trainable], rule)
    runner = machine.runner(job.program, updater)
    log.info(f"Training {sum(math.prod(network.parameters[name].shape) for name in updater.trainable):,} parameters")
    for epoch in range(first_epoch, last_epoch + 1):
        began, totals = time.monotonic(), Totals()
        updater.learning_rate.assign(schedule.rate(epoch))
        for batch, results in job.run(runner, f"epoch {epoch}", seed=machine.seed, epoch=epoch, status=totals.__str__):
            totals.add(results)
            if not math.isfinite(results["objective"]) and config.get("stop_on_nonfinite_train_score", bool, True):
                raise UserError(
                    f"The loss became {results['objective']} in epoch {epoch}, on a batch with {batch.tags[0]}."
                )
        log.info(f"epoch {epoch}: {totals} (learning rate {schedule.rate(epoch):g}, {time.monotonic() - began:.0f} s)")
        if model and (epoch % interval == 0 or epoch == last_epoch):
            machine.model.save(checkpoints.prefix_of_epoch(model, epoch))
        schedule.record(epoch, totals.named("train_"))
        for name, scores in evaluator.run(machine, epoch).items():
            schedule.record(epoch, scores.named(f"{name}_"))
