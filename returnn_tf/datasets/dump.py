"""What the tools hdf_dump.py and dump-dataset.py do."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator

from tqdm import tqdm

from returnn_tf.config import Config
from returnn_tf.datasets.base import Dataset
from returnn_tf.datasets.hdf_writer import HdfWriter
from returnn_tf.datasets.registry import open_dataset
from returnn_tf.datasets.streams import Sequence
from returnn_tf.errors import UserError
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
    main = dataset.input_key
    targets = {key: key for key in dataset.streams if key not in (main, "orth", "raw")}
    if "data" in targets:
        targets["data"] = "classes"
    stream, count = dataset.streams[main], 0
    with HdfWriter(
        path,
        dim=stream.dim,
        labels=stream.vocab.labels if stream.vocab else None,
        shape=stream.shape,
        extra_streams={stored: dataset.streams[key] for key, stored in targets.items()},
        fixed_width_tags=True,
    ) as writer:
        for sequence in tqdm(_span(dataset, [main, *targets], epoch, first, last), unit=" seqs", disable=None):
            writer.add(sequence.tag, sequence.data[main], {new: sequence.data[key] for key, new in targets.items()})
            count += 1
    log.info(f"Wrote {count} sequences to {path}.")
