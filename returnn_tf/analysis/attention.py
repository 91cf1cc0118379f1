"""The attention weights of a model on the sequences of a dataset, as arrays or as pictures."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import Batch, Batching, Dataset, open_dataset
from returnn_tf.datasets.extras import import_extra
from returnn_tf.engine.job import Job, dataset_setting
from returnn_tf.engine.machine import TrainedModel
from returnn_tf.engine.outputs import Output, stream_vocabulary
from returnn_tf.errors import UserError
from returnn_tf.files import atomic_path
from returnn_tf.log import log
from returnn_tf.network import Mode, Network, compile_network

_MAX_TICK_LABELS = 60
_HEADS_PER_ROW = 4

Labels = list[str] | None


def dump_attention(
    config: Config, *, layers: Sequence[str], rec_layer: str, folder: Path, count: int, pictures: bool
) -> None:
    """The decoder reads the references. The dataset is that of the setting attention_data."""
    if count < 1 and count != -1:
        raise UserError(f"--num_seqs is a number from 1 up, or -1 for all, not {count}.")
    if pictures:
        import_extra("matplotlib", extra="plots")
    trained = TrainedModel(config)
    paths = _weight_layers(compile_network(config, Mode()), layers, rec_layer)
    network = compile_network(config, Mode(), outputs=paths)
    outputs = [_Weights(network, path) for path in paths]
    name, spec = dataset_setting(config, "attention_data")
    dataset = open_dataset(spec, name=name, config=config)
    results = {key: value for output in outputs for key, value in output.results.items()}
    job = Job(network, results, dataset, replace(Batching.from_config(config, role="forward"), max_seqs=1))

    done = 0
    with closing(job.run(trained.load(network, job.program), "attention")) as batches:
        for done, (batch, values) in enumerate(batches, 1):
            for output in outputs:
                weights = output.by_head(output.sequence(values, 0))
                stem = re.sub(r"[^\w.-]+", "_", f"{batch.indices[0]}-{batch.tags[0][-80:]}-{output.layer}")
                with atomic_path(folder / f"{stem}.{'png' if pictures else 'npy'}") as scratch:
                    if pictures:
                        _draw(scratch, weights, f"{batch.tags[0]}: {output.layer}", *output.labels(dataset, batch))
                    else:
                        np.save(scratch, weights)
            if done == count:
                break
    log.info(f"Wrote the weights of {done} sequences to {folder}")


def _weight_layers(network: Network, names: Sequence[str], rec_layer: str) -> list[str]:
    if names:
        return [f"{rec_layer}/{name}" if f"{rec_layer}/{name}" in network.traced else name for name in names]
    found = [path for path, layer in network.traced.items() if layer.class_name == "softmax_over_spatial"]
    if not (found := [path for path in found if network.traced[path].loop]):
        raise UserError("No rec layer has a softmax_over_spatial layer. Name the weights with --layers.")
    return found


class _Weights(Output):
    """A layer with two dynamic axes: the steps, and the positions that they attend to."""

    def __init__(self, network: Network, layer: str) -> None:
        super().__init__(network, layer)
        dynamic = [dim for dim in self.data.own_axes if dim.dynamic]
        if len(dynamic) != 2:
            raise UserError(f"Attention weights have two dynamic axes, but the layer {layer!r} is {self.data}.")
        traced = network.traced.get(layer)
        self._steps, self._positions = sorted(dynamic, key=lambda dim: bool(traced and dim in traced.value.dims))
        loop = network.layers.get(traced.loop or "") if traced else None
        self._target = loop.target if loop else None

    def by_head(self, array: np.ndarray) -> np.ndarray:
        """[heads, steps, positions]"""
        array = np.moveaxis(array, [self.data.own_axes.index(dim) for dim in (self._steps, self._positions)], [-2, -1])
        return array.reshape(int(np.prod(array.shape[:-2])), *array.shape[-2:])

    def labels(self, dataset: Dataset, batch: Batch) -> Iterator[Labels]:
        """Of the steps and of the positions, where they are those of a stream with a vocabulary."""
        streams = self.network.extern_data.streams
        by_axis = {streams[key].data.time: key for key in batch.data if streams[key].data.sparse}
        for key in (by_axis.get(self._steps, self._target), by_axis.get(self._positions)):
            vocabulary = stream_vocabulary(self.network, dataset, key) if key in batch.data else None
            yield [vocabulary.labels[i] for i in batch.data[key][0]] if vocabulary and key else None


def _draw(file: Path, weights: np.ndarray, title: str, steps: Labels, positions: Labels) -> None:
    from matplotlib.figure import Figure

    heads, height, width = weights.shape
    columns = min(heads, _HEADS_PER_ROW)
    rows = -(-heads // columns)
    inches = np.clip([1.5 + 0.25 * width, 1.5 + 0.25 * height], 3.5, 12)
    figure = Figure(figsize=(inches[0] * columns + 1, inches[1] * rows), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for head, matrix in enumerate(weights):
        axes = figure.add_subplot(rows, columns, head + 1)
        image = axes.imshow(matrix, vmin=0, vmax=weights.max(initial=0) or 1, aspect="auto", interpolation="nearest")
        axes.set(xlabel="input", ylabel="output", title=f"head {head}" if heads > 1 else "")
        for axis, labels, size in ((axes.xaxis, positions, width), (axes.yaxis, steps, height)):
            if labels and len(labels) == size <= _MAX_TICK_LABELS:
                upright = axis is axes.xaxis and max(map(len, labels)) > 4
                axis.set_ticks(range(size), labels, rotation=90 * upright, parse_math=False)
    figure.colorbar(image, ax=figure.axes)
    figure.savefig(file, dpi=100)
