"""Scoring a model on datasets: after each epoch of training, and as the task "eval"."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, Dataset, open_dataset
from returnn_tf.datasets.base import WHOLE, Shard
from returnn_tf.engine.job import Job
from returnn_tf.engine.machine import Machine, TrainedModel
from returnn_tf.engine.scores import Totals, score_results
from returnn_tf.engine.team import Team
from returnn_tf.errors import Place, UserError, blame
from returnn_tf.files import require_writable, write_text
from returnn_tf.log import log
from returnn_tf.network import Mode, compile_network


class Datasets:
    """Opens each dataset once, however often the net changes."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._opened: dict[tuple[str, str, Shard], tuple[Any, Dataset]] = {}

    def open(self, name: str, spec: Any, ordering: str, seeded_for: Shard = WHOLE) -> Dataset:
        key = name, ordering, seeded_for
        if key not in self._opened or self._opened[key][0] is not spec:
            opened = open_dataset(
                spec, name=name, config=self._config, default_ordering=ordering, seeded_for=seeded_for
            )
            self._opened[key] = spec, opened
        return self._opened[key][1]


class Evaluator:
    def __init__(self, config: Config, datasets: Datasets) -> None:
        self.network = compile_network(config, Mode(score=True))
        self._with_exp = config.get("calculate_exp_loss", bool, False)
        given = {name: config.typed_value(name) for name in ("dev", "eval") if config.typed_value(name)}
        self.jobs: dict[str, Job] = {}
        job = None
        for name, spec in (given | dict(config.get("eval_datasets", Mapping[str, Any], {}))).items():
            dataset, frames = datasets.open(name, spec, "sorted"), not self.network.looks_across_time
            batching = Batching.from_config(config, role="dev" if name == "dev" else "eval", frames=frames)
            results = score_results(self.network.scores)
            self.jobs[name] = job = job.on(dataset, batching) if job else Job(self.network, results, dataset, batching)

    @property
    def changes_model(self) -> bool:
        """Old batch norm goes on learning its statistics outside training."""
        return bool(self.jobs and self.network.assignments)

    def run(self, machine: Machine, epoch: int) -> dict[str, Totals]:
        results = {}
        for name, job in self.jobs.items():
            results[name] = totals = Totals(with_exp=self._with_exp)
            for _ in job.run(machine, name, epoch=epoch, totals=totals):
                pass
            log.info(f"{name}: {totals}")
        return results


def evaluate(config: Config, team: Team) -> None:
    trained = TrainedModel(config, team)
    evaluator = Evaluator(config, Datasets(config))
    if not evaluator.jobs:
        raise UserError("There is no dataset to evaluate on. Set dev, eval or eval_datasets.")
    if not (evaluator.network.scores or evaluator.network.taps):
        raise UserError('No layer has a "loss" to evaluate.', place=Place.setting("network"))
    if file := team.workers.writes and config.get("eval_output_file", str | Path):
        with blame(Place.setting("eval_output_file")):
            require_writable(file)
    machine = trained.load(evaluator.network, next(iter(evaluator.jobs.values())).program)
    results = evaluator.run(machine, max(trained.epoch, 1))
    if file:
        kinds = {"score": "cost", "error": "error"}
        written = {
            name: {
                kind: {f"{word}:{key}": mean for key, mean in totals.by_layer(kind).items()}
                for kind, word in kinds.items()
            }
            for name, totals in results.items()
        }
        write_text(file, f"{written!r}\n")
