"""What the tools hdf_dump.py and dump-dataset.py do."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator

import numpy as np
from tqdm import tqdm

from returnn_tf.config import Config
from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.hdf_writer import HdfWriter
from returnn_tf.datasets.registry import open_dataset
from returnn_tf.datasets.streams import Sequence
from returnn_tf.errors import UserError, suggest
from returnn_tf.files import write_text
from returnn_tf.log import log


def is_dataset_argument(argument: str) -> bool:
    """Whether a tool was given a dataset's dict or HDF files, in place of a config."""
    return argument.lstrip().startswith("{") or argument.endswith((".hdf", ".hdf5", ".h5"))


def configured_dataset(config: Config, name: str = "train") -> Dataset:
    """The dataset of a setting, in the order in which training would read it."""
    if config.typed_value(name) is None:
        raise UserError(f"The config has no dataset {name}.")
    ordering = {"train": config.get("batching", str, "default"), "dev": "sorted", "eval": "sorted"}.get(name, "default")
    return open_dataset(config.typed_value(name), name=name, config=config, default_ordering=ordering)


def _span(dataset: Dataset, keys: Collection[str], epoch: int, first: int, last: int | None) -> Iterator[Sequence]:
    """Sequences `first` to `last` of an epoch. No `last`, or a negative one, means the end."""
    if epoch < 1 or first < 0:
        raise UserError("Epochs count from 1, and sequences from 0.")
    return itertools.islice(dataset.epoch(epoch, keys), first, None if last is None or last < 0 else last + 1)


def dump_hdf(dataset: Dataset, path: str, *, epoch: int = 1, first: int = 0, last: int | None = None) -> None:
    main, streams = dataset.input_key, dataset.streams
    keys = [key for key in streams if key not in ("orth", "raw")]
    if not keys:
        raise UserError(
            "The dataset has only the streams orth and raw, which are not written. Give it audio or targets."
        )
    targets = {key: "classes" if key == "data" else key for key in keys if key != main}
    if len(set(targets.values())) < len(targets):
        raise UserError("The target 'data' is stored as 'classes', but the dataset has a stream of that name too.")
    stream, count = streams.get(main), 0
    with HdfWriter(
        path,
        dim=stream.dim if stream else None,
        labels=stream.vocab.labels if stream and stream.vocab else None,
        shape=stream.shape if stream else None,
        extra_streams={stored: streams[key] for key, stored in targets.items()},
        fixed_width_tags=True,
    ) as writer:
        for sequence in tqdm(_span(dataset, keys, epoch, first, last), unit=" seqs", disable=None):
            writer.add(sequence.tag, sequence.data.get(main), {new: sequence.data[key] for key, new in targets.items()})
            count += 1
    log.info(f"Wrote {count} sequences to {path}.")


class Moments:
    """The running mean and deviation of each feature, over all frames."""

    def __init__(self) -> None:
        self.frames, self.mean, self._squares = 0, np.zeros(1), np.zeros(1)

    def add(self, values: np.ndarray) -> None:
        values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1).astype(float)
        if len(values):
            mean, total = values.mean(axis=0), self.frames + len(values)
            between = (mean - self.mean) ** 2 * self.frames * len(values) / total
            self._squares = self._squares + ((values - mean) ** 2).sum(axis=0) + between
            self.mean, self.frames = self.mean + (mean - self.mean) * len(values) / total, total

    @property
    def deviation(self) -> np.ndarray:
        return np.sqrt(self._squares / self.frames)


def _contents(dataset: Dataset, sequence: Sequence) -> str:
    lines = [sequence.tag]
    for key, array in sequence.data.items():
        stream = dataset.streams[key]
        text = f" {stream.vocab.decode(array)!r}" if stream.vocab and stream.sparse and array.ndim == 1 else ""
        lines.append(f"  {key}: {np.array2string(array, prefix=f'  {key}: ')}{text}")
    return "\n".join(lines)


def _shapes(dataset: Dataset, sequence: Sequence) -> str:
    return " ".join([sequence.tag, *(f"{key}={[*array.shape]}" for key, array in sequence.data.items())])


FORMATS: dict[str, Callable[[Dataset, Sequence], str] | None] = {
    "stdout": _contents,
    "print_shape": _shapes,
    "print_tag": lambda _, sequence: sequence.tag,
    "null": None,
}


def show(
    dataset: Dataset, form: str, *, epoch: int, first: int, last: int, stats_key: str | None, stats_prefix: str | None
) -> None:
    """Prints sequences in one of the FORMATS, then the mean and deviation of the stream `stats_key`."""
    if stats_key is not None and (stats_key not in dataset.streams or dataset.streams[stats_key].dtype == "string"):
        numeric = [key for key, stream in dataset.streams.items() if stream.dtype != "string"]
        raise UserError(f"The dataset has no numbers under the key {stats_key!r}. {suggest(stats_key, numeric)}")
    describe, moments = FORMATS[form], Moments()
    keys = dataset.streams if form in ("stdout", "print_shape") else [stats_key] if stats_key else []
    for sequence in tqdm(_span(dataset, keys, epoch, first, last), unit=" seqs", disable=True if describe else None):
        if describe:
            print(describe(dataset, sequence))
        if stats_key:
            moments.add(sequence.data[stats_key])
    if stats_key is None:
        return
    if not moments.frames:
        raise UserError(f"These sequences have no frames of {stats_key!r}.")
    print(f"{stats_key}: {moments.frames} frames\nmean: {moments.mean}\nstandard deviation: {moments.deviation}")
    if stats_prefix:
        for name, values in (("mean", moments.mean), ("std_dev", moments.deviation)):
            write_text(f"{stats_prefix}.{name}.txt", "".join(f"{value!r}\n" for value in values.tolist()))
