"""TensorFlow, started, with a model's variables."""

from __future__ import annotations

from typing import TYPE_CHECKING

from returnn_tf.config import Config
from returnn_tf.engine import checkpoints
from returnn_tf.engine.checkpoints import Checkpoint
from returnn_tf.engine.parameters import Loader, Stored, Values, random_seed
from returnn_tf.engine.stages import use_stage
from returnn_tf.graph.program import Program
from returnn_tf.log import log
from returnn_tf.network import Network
from returnn_tf.startup import start_tensorflow

if TYPE_CHECKING:
    from returnn_tf.backend.runner import Finish, Runner


class Machine:
    def __init__(self, config: Config, values: Values) -> None:
        self._native_ops, self.seed = start_tensorflow(config), random_seed(config)
        from returnn_tf.backend.model import Model

        self.model = Model(values)
        self._runners: dict[Program, Runner] = {}

    def runner(self, program: Program, finish: Finish | None = None) -> Runner:
        """Traces each program once. Unless `finish` is given then, its runs only store the network's assignments."""
        from returnn_tf.backend.runner import Runner
        from returnn_tf.backend.updates import assigning

        if program not in self._runners:
            self._runners[program] = Runner(program, self.model, self._native_ops, finish or assigning(self.model))
        return self._runners[program]


def open_checkpoint(config: Config, checkpoint: Checkpoint | None) -> Stored | None:
    """Starts TensorFlow in any case."""
    start_tensorflow(config)
    from returnn_tf.backend.model import CheckpointFile

    if checkpoint is None:
        return None
    log.info(f"Loading {checkpoint.prefix}")
    return CheckpointFile(checkpoint.prefix)


class TrainedModel:
    """The model of every task but training. Finding it gives the config the net of its epoch."""

    def __init__(self, config: Config) -> None:
        self._config, self._checkpoint = config, checkpoints.for_inference(config)
        self.epoch = self._checkpoint.epoch if self._checkpoint else 0
        use_stage(config, self.epoch)

    def load(self, network: Network, program: Program) -> Machine:
        """Reads only the parameters that the program needs."""
        loader = Loader(self._config, network.parameters, init_for_train=False)
        stored = open_checkpoint(self._config, self._checkpoint)
        source = self._checkpoint and self._checkpoint.prefix
        return Machine(self._config, loader.values(stored, source, only=[*program.parameters, *network.assignments]))
