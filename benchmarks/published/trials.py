"""What is tried with one config. Each trial runs in a process of its own, in an empty folder."""

from __future__ import annotations

import math
import traceback
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from pathlib import Path

import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.randomness import seeded_draws
from returnn_tf.backend.walk import NATIVE_OPS
from returnn_tf.config import Config, load_config
from returnn_tf.config.refusals import refuse_unsupported
from returnn_tf.datasets import Batching
from returnn_tf.engine import run_task
from returnn_tf.engine.schedule import Schedule
from returnn_tf.engine.scores import score_results
from returnn_tf.engine.stages import Stages, use_stage
from returnn_tf.errors import UserError
from returnn_tf.graph.primitives.sources import Parameter, Source
from returnn_tf.graph.program import Program, by_sequence
from returnn_tf.graph.value import Value
from returnn_tf.network import Mode, compile_network
from returnn_tf.optimizers import update_rules

from . import catalogue, structure, synthetic

TRAINING = Mode(train=True, score=True)


@dataclass
class Outcome:
    stage: str = "execute"  # the one that failed, or else the last one that was done
    error: str | None = None
    fork_only: str | None = None
    has_search: bool = False
    patterns: list[str] = field(default_factory=list)
    parameters: int = 0  # their number
    nodes: int = 0
    seconds: float = 0


@dataclass
class Trial:
    clone: Path
    name: str
    lowers: bool

    def __post_init__(self) -> None:
        self.outcome = Outcome()

    def run(self, task: str) -> Outcome:
        try:
            {"train": self._train, "search": self._search, "step": self._step}[task]()
        except Exception as error:
            traceback.print_exc()
            self.outcome.error = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        return self.outcome

    def _train(self) -> None:
        config = self._load("train")
        self.outcome.stage = "settings"
        for first in (stages := Stages(config)).known_ahead()[:1]:
            stages.enter(first)
            self._survey_network(config)
            self.outcome.stage = "compile"
            compile_network(config, TRAINING)
        stages.enter(stages.of(max(synthetic.late_epoch(config.typed_dict), stages.pretraining_epochs + 1)))
        self._survey_network(config)
        self.outcome.stage = "compile"
        network = compile_network(config, TRAINING)
        results: dict[Hashable, Value] = {"objective": network.objective(), **score_results(network.scores)}
        program = Program(results | {("assign", name): value for name, value in network.assignments.items()})
        self.outcome.parameters = sum(math.prod(info.shape) for info in network.parameters.values())
        self.outcome.stage, self.outcome.nodes = "settings", len(program.nodes)
        refuse_unsupported(config, "train")
        Schedule(config)
        Batching.from_config(config, role="train", frames=not network.looks_across_time)
        self._lower(program, config, trained=update_rules(config, network.parameters))

    def _search(self) -> None:
        config = self._load("search")
        use_stage(config, synthetic.late_epoch(config.typed_dict) if config.has("get_network") else None)
        self._survey_network(config)
        self.outcome.stage = "compile"
        names = config.list("search_output_layer", ["output"])
        network = compile_network(config, Mode(search=True), outputs=names)
        results = score_results(network.scores)
        for name in names:
            parts = by_sequence(network.layers[name].value, network.extern_data.batch)
            results |= {(name, key): part for key, part in parts.items()}
        self._lower(Program(results), config, trained=())

    def _step(self) -> None:
        config = self._load("train")
        self.outcome.stage = "step"
        synthetic.train_one_batch(config.typed_dict)
        run_task(config)

    def _load(self, task: str) -> Config:
        wrapper = Path("wrapper.config")
        wrapper.write_text(
            "#!rnn.py\n"
            f"__import__('{__package__}.sandbox').sandbox.execute(globals(), {str(self.clone)!r}, {self.name!r})\n"
        )
        return load_config([wrapper], {"task": task, **catalogue.COMMAND_LINE})

    def _survey_network(self, config: Config) -> None:
        network = config.typed_value("network")
        synthetic.drop_authors_files(network)
        self.outcome.fork_only = self.outcome.fork_only or catalogue.fork_only_feature(network)
        self.outcome.has_search = catalogue.has_search(network)

    def _lower(self, program: Program, config: Config, trained: Collection[str]) -> None:
        """Parameters are placeholders, so nothing is initialised."""
        self.outcome.stage, self.outcome.patterns = "compile", structure.patterns(program, config.typed_dict)
        if not self.lowers:
            return
        self.outcome.stage = "lower"
        fed: dict[Source, tf.Tensor] = {}

        def feed(op: Source) -> tf.Tensor:
            fed[op] = tf.compat.v1.placeholder(op.data.dtype, [dim.size for dim in op.data.dims])
            return fed[op]

        with tf.Graph().as_default(), seeded_draws(tf.constant(0, tf.int64)):
            results = lower(program.wires, Environment(feed, NATIVE_OPS, differentiated=bool(trained)))
            weights = [x for op, x in fed.items() if isinstance(op, Parameter) and op.name in trained]
            if weights and all(gradient is None for gradient in tf.gradients(results["objective"], weights)):
                raise UserError("No parameter gets a gradient.")
