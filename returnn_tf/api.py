"""The Python API: a trained model, called on arrays or strings."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from returnn_tf import compat
from returnn_tf.config import Config, load_config
from returnn_tf.datasets import Batching, Dataset, Stream, Vocabulary, batches, check_batch, open_dataset
from returnn_tf.datasets.static import StaticDataset
from returnn_tf.engine import checkpoints
from returnn_tf.engine.job import declared_streams
from returnn_tf.engine.machine import Replica, open_checkpoint
from returnn_tf.engine.outputs import Output, stream_vocabulary
from returnn_tf.engine.parameters import Loader
from returnn_tf.engine.stages import use_stage
from returnn_tf.engine.team import Team
from returnn_tf.errors import UserError, suggest
from returnn_tf.graph.program import Program
from returnn_tf.network import Mode, compile_network

FileName = str | os.PathLike[str]

_TASKS = ("forward", "search")
_DATASETS_WITH_VOCABULARIES = ("search_data", "forward_data", "eval", "dev", "train")
# Config code finds its config in a global, so the threads of all models compile in turn.
_compiling = threading.RLock()


@dataclass(frozen=True, eq=False)
class Hypothesis:
    labels: np.ndarray
    score: float | None  # None if the layer has no beam
    text: str | None  # None if the labels have no vocabulary


def load(
    config: FileName | Sequence[FileName],
    checkpoint: FileName | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
) -> Model:
    """Reads a config, or several in turn, and a checkpoint: by default the one that the task forward would load."""
    files = [Path(file) for file in ([config] if isinstance(config, (str, os.PathLike)) else config)]
    overrides = dict(settings or {}) | ({} if checkpoint is None else {"load": os.fspath(checkpoint)})
    if not files or overrides.get("load") == "":
        raise UserError(f"No {'checkpoint' if files else 'config'} was named: the argument is empty.")
    with _compiling:
        # A config may read `task`, and build another network for each.
        return Model({task: load_config(files, overrides | {"task": task}) for task in _TASKS})


class Model:
    """Made by `load`. Any number of threads may call it at once.

    A sequence is an array, a string, or a dict of those by the keys of extern_data.
    """

    def __init__(self, configs: Mapping[str, Config]) -> None:
        self._configs, config = configs, configs["forward"]
        found = checkpoints.for_inference(config)
        for each in configs.values():
            compat.activate(each)
            use_stage(each, found.epoch if found else 0)
        stored = open_checkpoint(config, found)
        # All is read now, since training may remove the files later.
        self._unused = None if stored is None else dict(stored)
        self._source = found and found.prefix
        self._replica = Replica(Team(config), None, {})
        self._compiled: dict[tuple[str, str], _Compiled] = {}

    def forward(self, sequences: Iterable[Any], layer: str | None = None) -> list[np.ndarray]:
        """The layer's output for each sequence, with time first, features last and no padding."""
        compiled = self._for("forward", layer)
        if compiled.output.has_beam:
            raise UserError(f"The layer {compiled.output.layer!r} has a beam. Call search for it.")
        return [array for ((array, _),) in compiled.run(sequences)]

    def search(self, sequences: Iterable[Any], layer: str | None = None) -> list[list[Hypothesis]]:
        """The hypotheses for each sequence, in the order of the layer's beam."""
        compiled = self._for("search", layer)
        return [[Hypothesis(x, score, compiled.text(x)) for x, score in beam] for beam in compiled.run(sequences)]

    def _for(self, task: str, layer: str | None) -> _Compiled:
        config = self._configs[task]
        key = task, config.list(f"{task}_output_layer", ["output"])[0] if layer is None else layer
        if not isinstance(key[1], str):
            raise UserError(f"The layer must be one name, not {layer!r}.")
        if key not in self._compiled:
            with _active(config):
                if key not in self._compiled:
                    self._compiled[key] = self._compile(config, *key)
        return self._compiled[key]

    def _compile(self, config: Config, task: str, layer: str) -> _Compiled:
        from returnn_tf.backend.model import Model as Variables

        network = compile_network(config, Mode(search=task == "search"), outputs=[layer])
        output, variables = Output(network, layer), self._replica.model.variables
        program = Program(output.results)
        missing = [name for name in program.parameters if name not in variables]
        values = Loader(config, network.parameters, init_for_train=False).values(self._unused, self._source, missing)
        variables |= Variables({name: x for name, x in values.items() if name not in variables}).variables
        self._replica.model.freeze()
        for name in missing:
            (self._unused or {}).pop(name, None)
        return _Compiled(config, output, program, self._replica)


@contextmanager
def _active(config: Config) -> Iterator[None]:
    with _compiling:
        compat.activate(config)
        yield


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _Arguments(StaticDataset):
    declared: dict[str, Stream]

    @cached_property
    def streams(self) -> dict[str, Stream]:
        return self.declared


class _Compiled:
    """One layer for one task."""

    def __init__(self, config: Config, output: Output, program: Program, replica: Replica) -> None:
        self.output, self._config, self._runner = output, config, replica.runner(program)
        self._streams = declared_streams(output.network, program)
        self._batching = Batching.from_config(config, role=config.typed_value("task"))
        self._vocabularies: dict[str | None, Vocabulary | None] = {}

    def run(self, sequences: Iterable[Any]) -> list[list[tuple[np.ndarray, float | None]]]:
        """For each sequence, the result and score of each hypothesis."""
        if isinstance(sequences, (str, bytes, Mapping)) or not isinstance(sequences, Iterable):
            raise UserError(f"This takes a list of sequences, not a {type(sequences).__name__}. Put it in a list.")
        rows = [self._arrays(sequence, f"seq-{number}") for number, sequence in enumerate(sequences)]
        if not rows:
            return []
        dataset, output = _Arguments(data=rows, declared=self._streams, seq_ordering="sorted"), self.output
        found: dict[int, list[tuple[np.ndarray, float | None]]] = {}
        with closing(batches(dataset, 1, self._streams, self._batching)) as remaining:
            for batch in remaining:
                check_batch(batch, self._streams)
                results = self._runner(batch.data, batch.lengths, batch.tags)
                for row, index in enumerate(batch.indices):
                    places = enumerate(output.scores(results, row)) if output.has_beam else ()
                    beam = [(output.sequence(results, row, place).copy(), score) for place, score in places]
                    found[index] = [*beam] or [(output.sequence(results, row).copy(), None)]
        return [found[index] for index in range(len(rows))]

    def text(self, labels: np.ndarray) -> str | None:
        vocabulary = self._vocabulary(None) if self.output.data.sparse and labels.ndim < 2 else None
        return vocabulary.decode(np.atleast_1d(labels)) if vocabulary else None

    def _arrays(self, sequence: Any, tag: str) -> dict[str, np.ndarray]:
        declared = self.output.network.extern_data.streams
        if not isinstance(sequence, Mapping):
            if len(self._streams) != 1:
                raise UserError(
                    f"The layer {self.output.layer!r} reads the streams {[*self._streams]}. Give {tag} as a dict."
                )
            sequence = dict.fromkeys(self._streams, sequence)
        for key in sequence.keys() - declared.keys():
            raise UserError(f"{tag} has the key {key!r}, but extern_data has not. {suggest(key, declared)}")
        return {key: self._array(sequence.get(key), key, f"The stream {key!r} of {tag}") for key in self._streams}

    def _array(self, given: Any, key: str, description: str) -> np.ndarray:
        stream = self._streams[key]
        if isinstance(given, str) and stream.sparse:
            if (vocabulary := self._vocabulary(key)) is None:
                mend = 'Give the stream a "vocab" in extern_data, or pass the numbers of the labels.'
                raise UserError(f"{description} is a string, but no vocabulary was found for it. {mend}")
            (given,) = vocabulary.encode_all([given], lambda _: description)
            given = given.reshape(()) if not stream.shape and given.size == 1 else given
        try:
            array = stream.conformed(given, description)
        except ValueError:
            raise UserError(f"{description} is no array, as its rows differ in length. It must be {stream}.") from None
        if "int" in stream.dtype and not np.array_equal(array, given):
            raise UserError(f"{description} has numbers that do not fit into {stream.dtype}.")
        return array

    def _vocabulary(self, key: str | None) -> Vocabulary | None:
        """That of a stream, or with None that of the output."""
        if key not in self._vocabularies:
            with _active(self._config):
                network, datasets = self.output.network, self._datasets()
                found = (
                    self.output.vocabulary(x) if key is None else stream_vocabulary(network, x, key) for x in datasets
                )
                self._vocabularies[key] = next(filter(None, found), None)
        return self._vocabularies[key]

    def _datasets(self) -> Iterator[Dataset]:
        """First one with no vocabulary, which leaves it to extern_data. Then those of the config that can be read."""
        yield _Arguments(data=[], declared={})
        for name in _DATASETS_WITH_VOCABULARIES:
            try:
                if (spec := self._config.typed_value(name)) and (
                    dataset := open_dataset(spec, name=name, config=self._config)
                ).streams:
                    yield dataset
            except UserError:
                continue  # a machine that serves a model need not have its data
