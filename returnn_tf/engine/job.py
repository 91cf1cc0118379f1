"""A program together with a dataset: what every task runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import Batch, Batching, Dataset, Stream, batches, check_batch, check_streams
from returnn_tf.engine.checkpoints import Checkpoint
from returnn_tf.engine.effects import Effects
from returnn_tf.engine.progress import Progress
from returnn_tf.errors import UserError
from returnn_tf.graph.program import Program
from returnn_tf.log import log
from returnn_tf.network import Network
from returnn_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from returnn_tf.backend.runner import Finish, Runner


def declared_streams(network: Network, program: Program) -> dict[str, Stream]:
    """The streams that the program reads, as extern_data declares them."""
    streams = {}
    for key in program.streams:
        data = network.extern_data.streams[key].data
        dim = data.classes_or_feature
        streams[key] = Stream(
            dim and dim.size, data.sparse is not None, tuple(d.size for d in data.own_axes), data.dtype
        )
    return streams


class Machine:
    """TensorFlow, started, with a model's variables."""

    def __init__(
        self, config: Config, networks: list[Network], checkpoint: Checkpoint | None, only: Program | None = None
    ) -> None:
        self.native_ops = start_tensorflow(config)
        from returnn_tf.backend import model

        self.seed: int = config.get("random_seed", int, 42)
        parameters = {name: info for network in reversed(networks) for name, info in network.parameters.items()}
        needed = [parameters[name] for name in (only.parameters if only else parameters)]
        if checkpoint is None:
            self.model = model.Model(model.initial_values(needed, self.seed))
        else:
            log.info(f"Loading {checkpoint.prefix}")
            self.model = model.Model(model.stored_values(needed, checkpoint.prefix))

    def runner(self, program: Program, finish: Finish | None = None) -> Runner:
        from returnn_tf.backend.runner import Runner

        return Runner(program, self.model, self.native_ops, finish)


class Job:
    def __init__(self, network: Network, results: Any, dataset: Dataset, batching: Batching) -> None:
        self.dataset, self.batching, self.effects = dataset, batching, Effects(network)
        self.program = Program(results | self.effects.results)
        self.streams = declared_streams(network, self.program)
        check_streams(dataset, self.streams)

    def run(
        self, runner: Runner, label: str, *, seed: int, epoch: int = 1, status: Callable[[], str] = str
    ) -> Iterator[tuple[Batch, dict[Any, np.ndarray]]]:
        """Yields each batch with its results. `status` gives the text beside the progress."""
        runner.kept = {}
        with Progress(label) as progress, self.effects.receiving() as deliver:
            for number, batch in enumerate(batches(self.dataset, epoch, self.streams, self.batching)):
                check_batch(batch, self.streams)
                results = runner(batch.data, batch.lengths, batch.tags, hash((seed, epoch, number)) >> 24)
                deliver(batch.tags, results)
                yield batch, results
                progress.show(batch.progress, status)


def dataset_setting(config: Config, key: str, default: str) -> tuple[str, Any]:
    """The name and value of a dataset. The setting may also be the name of another, such as "dev"."""
    spec = config.typed_value(key) or default
    name = spec if isinstance(spec, str) and spec.isidentifier() else key
    if config.typed_value(name) is None:
        raise UserError(f"There is no dataset for this task. Set {key}" + (f" or {name}." if name != key else "."))
    return name, config.typed_value(name)
