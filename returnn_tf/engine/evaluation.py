"""Scoring a model on datasets: after each epoch of training, and as the task "eval"."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, open_dataset
from returnn_tf.engine import checkpoints
from returnn_tf.engine.job import Job, Machine
from returnn_tf.engine.scores import Totals, score_results
from returnn_tf.errors import Place, UserError
from returnn_tf.files import write_text
from returnn_tf.graph.value import Value
from returnn_tf.log import log
from returnn_tf.network import Mode, Network, compile_network

if TYPE_CHECKING:
    from returnn_tf.backend.runner import Runner


def scoring_results(network: Network) -> dict[Hashable, Value]:
    """The scores, and the new values of the parameters that layers update themselves."""
    return score_results(network.scores) | {("assign", name): value for name, value in network.assignments.items()}


class Evaluator:
    def __init__(self, config: Config) -> None:
        self.network = compile_network(config, Mode(score=True))
        given = {name: config.typed_value(name) for name in ("dev", "eval") if config.typed_value(name) is not None}
        self.jobs = {}
        for name, spec in (given | dict(config.get("eval_datasets", Mapping[str, Any], {}))).items():
            dataset = open_dataset(spec, name=name, config=config, default_ordering="sorted")
            role: Any = "dev" if name == "dev" else "eval"
            batching = Batching.from_config(config, role=role, frames=not self.network.looks_across_time)
            self.jobs[name] = Job(self.network, scoring_results(self.network), dataset, batching)
        self._runner: Runner | None = None

    def run(self, machine: Machine, epoch: int) -> dict[str, Totals]:
        from returnn_tf.backend.updates import assigning

        results = {}
        for name, job in self.jobs.items():
            self._runner = self._runner or machine.runner(job.program, assigning(machine.model))
            results[name] = totals = Totals()
            for _, values in job.run(self._runner, name, seed=machine.seed, epoch=epoch, status=totals.__str__):
                totals.add(values)
            log.info(f"{name}: {totals}")
        return results


def evaluate(config: Config) -> None:
    evaluator = Evaluator(config)
    if not evaluator.jobs:
        raise UserError("There is no dataset to evaluate on. Set dev, eval or eval_datasets.")
    if not evaluator.network.scores:
        raise UserError('No layer has a "loss" to evaluate.', place=Place.setting("network"))
    checkpoint = checkpoints.for_inference(config)
    machine = Machine(config, [evaluator.network], checkpoint)
    results = evaluator.run(machine, max(checkpoint.epoch if checkpoint else 0, 1))
    if file := config.get("eval_output_file", str):
        kinds = {"score": "cost", "error": "error"}
        written = {
            name: {
                kind: {f"{word}:{key}": mean for key, mean in totals.by_layer(kind).items()}
                for kind, word in kinds.items()
            }
            for name, totals in results.items()
        }
        write_text(file, f"{written!r}\n")
