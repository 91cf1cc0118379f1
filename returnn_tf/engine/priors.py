"""The task "compute_priors": the logarithm of a layer's mean output over all frames of the training data."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, open_dataset
from returnn_tf.engine.job import Job, dataset_setting
from returnn_tf.engine.machine import TrainedModel
from returnn_tf.engine.outputs import Output
from returnn_tf.engine.team import Team
from returnn_tf.errors import Place, UserError, blame
from returnn_tf.files import require_new, write_text
from returnn_tf.log import log
from returnn_tf.network import Mode, compile_network

_TOLERANCE = 1e-2


def compute_priors(config: Config, team: Team) -> None:
    trained = TrainedModel(config, team)
    layer, place = config.get("forward_output_layer", str, "output"), Place.setting("forward_output_layer")
    network = compile_network(config, Mode(), outputs=[layer])
    output = Output(network, layer)
    classes = output.data.feature
    if classes is None or classes.dynamic or output.has_beam:
        raise UserError(f"Priors need a layer of probabilities, but {layer!r} is {output.data}.", place=place)
    with blame(Place.setting("output_file")):
        if not (file := config.get("output_file", str | Path)):
            raise UserError("Name a file for the priors.")
        if team.workers.writes:
            require_new(file)
    name, spec = dataset_setting(config, "train")
    dataset = open_dataset(spec, name=name, config=config)
    job = Job(network, output.results, dataset, Batching.from_config(config, role="forward"))

    sums, frames, axis = np.zeros(int(classes)), 0, output.data.own_axes.index(classes)
    for batch, results in job.run(trained.load(network, job.program), "priors"):
        for row, tag in enumerate(batch.tags):
            values = np.moveaxis(output.sequence(results, row), axis, -1).reshape(-1, len(sums))
            values = np.exp(values) if (values < 0).any() else values
            if not np.allclose(values.sum(axis=1), 1, atol=_TOLERANCE):
                message = f"The layer {layer!r} gives neither probabilities nor their logarithms for {tag}."
                raise UserError(f"{message} Name a softmax layer in forward_output_layer.", place=place)
            sums, frames = sums + values.sum(axis=0, dtype=np.float64), frames + len(values)
    sums, frames = np.sum(team.workers.gather(sums), axis=0), sum(team.workers.gather(frames))
    if not team.workers.writes:
        return
    if not frames:
        raise UserError(f"The dataset {name} has no frames.")
    with np.errstate(divide="ignore"):
        write_text(file, "".join(f"{prior!r}\n" for prior in np.log(sums / frames).tolist()))
    log.info(f"Wrote {file}, from {frames} frames")
