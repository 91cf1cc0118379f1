"""TensorFlow, started, with a model's variables on each of this worker's devices."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, TypeVar

from returnn_tf.config import Config
from returnn_tf.engine import checkpoints
from returnn_tf.engine.checkpoints import Checkpoint
from returnn_tf.engine.parameters import Loader, Stored, Values, random_seed
from returnn_tf.engine.stages import use_stage
from returnn_tf.engine.team import Team
from returnn_tf.graph.program import Program
from returnn_tf.log import log
from returnn_tf.network import Network
from returnn_tf.startup import configure_tensorflow

if TYPE_CHECKING:
    from returnn_tf.backend.runner import Finish, Runner

T = TypeVar("T")
R = TypeVar("R")


class Replica:
    def __init__(self, team: Team, device: str | None, values: Values) -> None:
        self._native_ops, self._bfloat16 = team.native_ops, team.bfloat16
        from returnn_tf.backend.model import Model

        self.model = Model(values, device)
        self._runners: dict[Program, Runner] = {}

    def runner(self, program: Program, finish: Finish | None = None) -> Runner:
        """Traces each program once. Unless `finish` is given then, its runs only store the network's assignments."""
        if program not in self._runners:
            from returnn_tf.backend.runner import Runner
            from returnn_tf.backend.updates import assigning
            from returnn_tf.native.gpu_placement import warn_of_host_ops

            options = {"bfloat16": self._bfloat16, "differentiated": finish is not None}
            finish = finish or assigning(self.model)
            self._runners[program] = Runner(program, self.model, self._native_ops, finish, **options)
            warn_of_host_ops(self._runners[program].function.graph)
        return self._runners[program]


class Machine:
    """`model` and `runner` are those of the first replica."""

    def __init__(self, config: Config, values: Values, team: Team | None = None) -> None:
        self.team, self.seed = team or Team(config), random_seed(config)
        self.replicas = [Replica(self.team, device, values) for device in self.team.devices]
        self.model, self.runner = self.replicas[0].model, self.replicas[0].runner
        self._threads = ThreadPoolExecutor(len(self.replicas))

    def at_once(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """For one item on each replica. TensorFlow lets go of the interpreter while a graph runs."""
        if len(items) < 2:
            return [function(item) for item in items]
        futures = [self._threads.submit(function, item) for item in items]
        wait(futures)
        return [future.result() for future in futures]


def open_checkpoint(config: Config, checkpoint: Checkpoint | None) -> Stored | None:
    """Imports TensorFlow in any case."""
    configure_tensorflow(config)
    from returnn_tf.backend.model import CheckpointFile

    if checkpoint is None:
        return None
    log.info(f"Loading {checkpoint.prefix}")
    return CheckpointFile(checkpoint.prefix)


class TrainedModel:
    """The model of every task but training. Finding it gives the config the net of its epoch."""

    def __init__(self, config: Config, team: Team | None = None) -> None:
        self._config, self._team = config, team or Team(config)
        self._checkpoint = checkpoints.for_inference(config)
        self.epoch = self._checkpoint.epoch if self._checkpoint else 0
        self._team.workers.agree("the epoch of their model", self.epoch, "Name one checkpoint with `load`.")
        use_stage(config, self.epoch)

    def load(self, network: Network, program: Program) -> Machine:
        """Reads only the parameters that the program needs."""
        loader = Loader(self._config, network.parameters, init_for_train=False)
        stored = open_checkpoint(self._config, self._checkpoint)
        source = self._checkpoint and self._checkpoint.prefix
        values = loader.values(stored, source, only=[*program.parameters, *network.assignments])
        machine = Machine(self._config, values, self._team)
        for replica in machine.replicas:
            replica.model.freeze(but=network.assignments)
        return machine
