"""The command `profile`: runs some batches of the config's task, saves nothing, and says where the time went."""

from __future__ import annotations

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import NamedTuple

from returnn_tf.config import Config
from returnn_tf.config.refusals import refuse_unsupported
from returnn_tf.datasets import batches
from returnn_tf.engine import checkpoints
from returnn_tf.engine.evaluation import Datasets
from returnn_tf.engine.forward import forward_job
from returnn_tf.engine.job import Job
from returnn_tf.engine.machine import TrainedModel, open_checkpoint
from returnn_tf.engine.parameters import Loader
from returnn_tf.engine.search import search_job
from returnn_tf.engine.stages import use_stage
from returnn_tf.engine.state import State
from returnn_tf.engine.timing import Times
from returnn_tf.engine.trainer import Trainer
from returnn_tf.errors import Place, UserError
from returnn_tf.inspection.report import aligned
from returnn_tf.log import log
from returnn_tf.network import Network
from returnn_tf.startup import configure_tensorflow

_SMALLEST_SHARE = 0.002  # that gets a row of its own
_UPDATE, _NO_LAYER, _BETWEEN = "(update of the parameters)", "(of no layer)", "(between ops)"


class Work(NamedTuple):
    job: Job
    one_pass: Callable[[], Generator[Times, None, None]]  # yields its times so far, after each batch


@dataclass
class Cost:
    """In seconds a batch."""

    forward: float = 0.0
    backward: float = 0.0
    by_kind: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def total(self) -> float:
        return self.forward + self.backward


@dataclass(frozen=True)
class Profile:
    """In seconds a batch."""

    task: str
    batches: int
    reading: float
    waiting: float
    compute: float
    costs: Mapping[str, Cost]

    def __str__(self) -> str:
        whole = self.waiting + self.compute
        lines = [
            f"The task {self.task}, in milliseconds a batch, over {self.batches} batches:",
            f"  compute           {1000 * self.compute:9.1f}  {self.compute / whole:4.0%}",
            f"  waiting for data  {1000 * self.waiting:9.1f}  {self.waiting / whole:4.0%}",
            f"  reading alone     {1000 * self.reading:9.1f}  "
            + ("is slower than compute, so the data sets the pace" if self.reading > self.compute else "keeps up"),
        ]
        return "\n".join([*lines, "", *self._table()])

    def _table(self) -> Iterator[str]:
        ranked = sorted(self.costs.items(), key=lambda item: -item[1].total)
        shown = {name: cost for name, cost in ranked if cost.total >= _SMALLEST_SHARE * self.compute}
        if rest := [cost for _, cost in ranked[len(shown) :]]:
            shown[f"({len(rest)} more)"] = Cost(sum(c.forward for c in rest), sum(c.backward for c in rest))
        parts = ["forward", "backward"] if self.task == "train" else []
        rows = [["layer", "share", "ms", *parts, "slowest op"]]
        for name, cost in shown.items():
            times = [f"{1000 * getattr(cost, part):.2f}" for part in ("total", *parts)]
            times[1:] = [""] * len(parts) if name in (_UPDATE, _BETWEEN) else times[1:]
            slowest = max(cost.by_kind, key=cost.by_kind.__getitem__, default="")
            rows.append([name, f"{cost.total / self.compute:.1%}", *times, slowest])
        return aligned(rows, right=range(1, 3 + len(parts)))


def profile(config: Config, count: int) -> Profile:
    task = config.get("task", str, "train")
    if task not in _TASKS:
        message = f"The task {task!r} cannot be profiled. Give ++task with one of: {', '.join(_TASKS)}."
        raise UserError(message, place=Place.setting("task"))
    refuse_unsupported(config, task)
    configure_tensorflow(config)
    from returnn_tf.backend import timeline
    from returnn_tf.backend.owners import naming_owners

    with naming_owners() as owners:
        work = _TASKS[task](config)
        with closing(_seconds_of_each_batch(work)) as seconds:
            next(seconds)  # TensorFlow optimises the graph in its first run
            with timeline.recording() as spans:
                waiting, compute = (sum(each) / count for each in zip(*itertools.islice(seconds, count), strict=True))
    _warn_on_a_gpu()

    costs: dict[str, Cost] = defaultdict(Cost)
    for op, total in timeline.seconds_by_op(spans).items():
        owner, is_backward = owners.of_op(op.name), "gradient" in op.name
        is_update = owner is None and task == "train" and not is_backward and not op.kind.startswith("_")
        cost = costs[_UPDATE if is_update else owner or _NO_LAYER]
        cost.forward += total / count * (not is_backward)
        cost.backward += total / count * is_backward
        cost.by_kind[op.kind] += total / count
    costs[_BETWEEN] = Cost(max(compute - sum(cost.total for cost in costs.values()), 0))
    return Profile(task, count, _reading_seconds(work.job, count), waiting, compute, dict(costs))


def _seconds_of_each_batch(work: Work) -> Generator[tuple[float, float], None, None]:
    """Of waiting and of compute, without end: a short dataset starts over."""
    while True:
        waited = computed = 0.0
        with closing(work.one_pass()) as steps:
            for times in steps:
                yield times.seconds["data"] - waited, times.seconds["compute"] - computed
                waited, computed = times.seconds["data"], times.seconds["compute"]
        if not computed:
            raise UserError(f"The dataset {work.job.dataset.name} has no sequences to profile.")


def _reading_seconds(job: Job, count: int) -> float:
    """Batches are read ahead, so a short run waits less than a long one would. Starting the epoch is left out."""
    moments = [time.perf_counter()]
    with closing(batches(job.dataset, 1, job.program.streams, job.batching)) as read:
        moments += [time.perf_counter() for _ in itertools.islice(read, count + 1)]
    moments = moments[1:] if len(moments) > 2 else moments
    return (moments[-1] - moments[0]) / max(len(moments) - 1, 1)


def _warn_on_a_gpu() -> None:
    import tensorflow as tf

    if tf.config.get_visible_devices("GPU"):
        log.warning(f"Warning: Layers show the time to queue their work. The GPU's own time is in {_BETWEEN}.")


def _training(config: Config) -> Work:
    checkpoint = next(iter(checkpoints.for_training(config)), None) or checkpoints.for_new_training(config)
    use_stage(config, max(checkpoint.epoch, 1) if checkpoint else None)
    trainer = Trainer(config, Datasets(config))
    loader = Loader(config, trainer.parameters, init_for_train=None if checkpoint and checkpoint.epoch else True)
    trainer.start(loader.values(open_checkpoint(config, checkpoint), checkpoint and checkpoint.prefix))

    def one_pass() -> Generator[Times, None, None]:
        # An update costs the same at any rate, and at 0 no untrained net can diverge.
        with closing(trainer.steps(1, 0.0, State(0))) as steps:
            yield from (trainer.times for _ in steps)

    return Work(trainer.job, one_pass)


def _forward(config: Config) -> Work:
    trained = TrainedModel(config)
    job, output = forward_job(config)
    return _inference(trained, output.network, job)


def _search(config: Config) -> Work:
    trained = TrainedModel(config)
    job, network, _ = search_job(config)
    return _inference(trained, network, job)


def _inference(trained: TrainedModel, network: Network, job: Job) -> Work:
    machine = trained.load(network, job.program)

    def one_pass() -> Generator[Times, None, None]:
        times = Times()
        with closing(job.run(machine, "profile", times=times)) as steps:
            yield from (times for _ in steps)

    return Work(job, one_pass)


_TASKS: dict[str, Callable[[Config], Work]] = {"train": _training, "forward": _forward, "search": _search}
