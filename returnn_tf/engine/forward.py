"""The task "forward": a layer's output for every sequence, as an HDF file."""

from __future__ import annotations

from contextlib import nullcontext
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.datasets import Batching, HdfWriter, open_dataset
from returnn_tf.engine.job import Job, dataset_setting
from returnn_tf.engine.machine import TrainedModel
from returnn_tf.engine.outputs import Output
from returnn_tf.engine.team import Team
from returnn_tf.errors import Place, UserError, blame
from returnn_tf.files import require_new
from returnn_tf.log import log
from returnn_tf.network import Mode, compile_network


def forward_job(config: Config) -> tuple[Job, Output]:
    layer = config.get("forward_output_layer", str, "output")
    network = compile_network(config, Mode(search=config.get("forward_use_search", bool, False)), outputs=[layer])
    output = Output(network, layer)
    if output.has_beam:
        message = (
            f"The layer {layer!r} has a beam, which HDF cannot hold. Forward a decide layer, or use the task search."
        )
        raise UserError(message, place=Place.setting("forward_output_layer"))
    name, spec = dataset_setting(config, "forward_data", "eval")
    dataset = open_dataset(spec, name=name, config=config, default_ordering="sorted")
    return Job(network, output.results, dataset, Batching.from_config(config, role="forward")), output


def forward(config: Config, team: Team) -> None:
    trained = TrainedModel(config, team)
    job, output = forward_job(config)
    file = Path(config.get("output_file", str | Path, f"dump-fwd-epoch-{trained.epoch}.hdf"))
    if team.workers.writes and not config.get("forward_override_hdf_output", bool, False):
        with blame(Place.setting("output_file")):
            require_new(file, "set forward_override_hdf_output")

    machine = trained.load(output.network, job.program)
    dim, vocabulary = output.data.classes_or_feature, output.vocabulary(job.dataset)
    shape = tuple(axis.size for axis in output.data.own_axes)
    labels = vocabulary.labels if vocabulary else None
    writer = HdfWriter(file, dim=dim.size if dim else None, labels=labels, shape=shape)
    sequences = job.collect(
        machine, "forward", lambda batch, found, row: (batch.tags[row], output.sequence(found, row))
    )
    with writer if team.workers.writes else nullcontext():
        for tag, array in sequences:
            writer.add(tag, array)
    log.info(f"Wrote {file}")
