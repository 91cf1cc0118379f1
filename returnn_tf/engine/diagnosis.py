"""Finds where a loss stopped being finite, by running its batch again with every layer as a result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from returnn_tf.datasets import Batch
from returnn_tf.engine.effects import Results
from returnn_tf.engine.outputs import Output
from returnn_tf.engine.passes import Feed
from returnn_tf.engine.scores import score_results
from returnn_tf.errors import Place, UserError
from returnn_tf.graph.program import Program
from returnn_tf.network import Network

MAX_LISTED_TAGS = 5


def require_finite_parameters(values: Mapping[str, np.ndarray], when: str) -> None:
    for name, value in values.items():
        if value.dtype.kind == "f" and not np.isfinite(value).all():
            raise UserError(
                f"The parameter {name} is not finite {when}, so training stops. A gradient was not finite, or too "
                "large. Lower the learning rate, or set gradient_clip or gradient_nan_inf_filter."
            )


def explain_non_finite(network: Network, program: Program, feed: Feed, when: str) -> UserError:
    """The program's run on the batch must have changed no variable."""
    outputs = [Output(network, path) for path, built in network.layers.items() if built.value.data.is_float]
    outputs = [output for output in outputs if set(Program(output.results).streams) <= feed.batch.data.keys()]
    wanted = {key: value for output in outputs for key, value in output.results.items()}
    runner = feed.replica.runner(Program(wanted | score_results(network.scores)))
    kept, batch = feed.replica.runner(program).kept, feed.batch

    def run(rows: slice) -> Results:
        runner.kept = kept
        lengths = {key: {axis: x[rows] for axis, x in axes.items()} for key, axes in batch.lengths.items()}
        return runner({key: x[rows] for key, x in batch.data.items()}, lengths, batch.tags[rows], feed.seed)

    results, start = run(slice(None)), f"The loss is not finite {when}, so training stops."
    # Masks hold -inf on purpose, so that counts only if nothing worse is found.
    for faulty, what in ((lambda x: ~(x < np.inf), "NaN or inf"), (np.isneginf, "-inf")):
        for output in outputs:
            if tags := _tags_where(faulty, output, results, batch):
                message = f"{start} The first layer with {what} is {output.layer!r}, in {_listed(tags)}."
                return UserError(message, place=_place(output.layer))
    for score in network.scores:
        if not np.isfinite(results.get(("score", score.layer), 0)):
            rows = () if batch.joined or kept else range(len(batch.tags))
            tags = [batch.tags[i] for i in rows if not np.isfinite(run(slice(i, i + 1))["score", score.layer])]
            message = f"{start} All layers are finite, but not the loss of {score.layer!r}, in"
            return UserError(f"{message} {_listed(tags or batch.tags)}.", place=_place(score.layer))
    return UserError(f"{start} Each loss is finite, but their sum with the L2 penalties is not.")


def _tags_where(
    faulty: Callable[[np.ndarray], np.ndarray], output: Output, results: Results, batch: Batch
) -> list[str]:
    tags = []
    for row in output.rows(results):
        found = faulty(output.sequence(results, *row))
        if batch.joined is None or output.data.time is None:
            tags += [batch.tags[row[0]]] * bool(found.any())
        else:
            frames = np.unique(np.nonzero(found)[output.data.own_axes.index(output.data.time)])
            tags += [batch.tag_at((0, frame)) for frame in frames]
    return tags


def _listed(tags: Iterable[str]) -> str:
    names = list(dict.fromkeys(tags))
    more = f" and {len(names) - MAX_LISTED_TAGS} more" * (len(names) > MAX_LISTED_TAGS)
    return f"the sequence{'s' * (len(names) > 1)} {', '.join(names[:MAX_LISTED_TAGS])}{more}"


def _place(path: str) -> Place:
    return Place(f"layer {path!r}", ("network", path.split("/")[0]))
