"""The tasks of `rnn.py`. Each compiles the network and checks its data before it imports TensorFlow.

Only a job on several devices needs TensorFlow first.
"""

from __future__ import annotations

from collections.abc import Callable

from returnn_tf.cluster.placement import find_placement
from returnn_tf.config import Config
from returnn_tf.config.refusals import refuse_unsupported
from returnn_tf.engine.cleanup import cleanup_old_models
from returnn_tf.engine.evaluation import evaluate
from returnn_tf.engine.forward import forward
from returnn_tf.engine.priors import compute_priors
from returnn_tf.engine.search import search
from returnn_tf.engine.team import Team, assembled
from returnn_tf.engine.training import initialize_model, train
from returnn_tf.errors import Place, UserError, suggest

_SHARED_TASKS: dict[str, Callable[[Config, Team], None]] = {
    "train": train,
    "eval": evaluate,
    "forward": forward,
    "search": search,
    "compute_priors": compute_priors,
}
_TASKS_OF_WORKER_0: dict[str, Callable[[Config], None]] = {
    "initialize_model": initialize_model,
    "cleanup_old_models": cleanup_old_models,
}
TASKS = (*_SHARED_TASKS, *_TASKS_OF_WORKER_0)
_UNSUPPORTED_TASKS = (
    "analyze",
    "analyze_data",
    "benchmark",
    "calc_wer",
    "classify",
    "daemon",
    "hyper_param_tuning",
    "search_server",
    "server",
)


def run_task(config: Config) -> None:
    task = config.get("task", str, "train")
    if task in _UNSUPPORTED_TASKS:
        raise UserError(f"RETURNN has the task {task!r}, but it is not supported here.", place=Place.setting("task"))
    if task not in TASKS:
        raise UserError(f"There is no task {task!r}. {suggest(task, TASKS)}", place=Place.setting("task"))
    refuse_unsupported(config, task)
    placement = find_placement()
    if task in _SHARED_TASKS:
        with assembled(config, placement) as team:
            _SHARED_TASKS[task](config, team)
    elif placement.rank == 0:
        _TASKS_OF_WORKER_0[task](config)
