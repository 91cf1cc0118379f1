"""The task "search": the hypotheses of a layer for every sequence, and their errors where the data has targets."""

from __future__ import annotations

import gzip
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from returnn_tf.config import Config
from returnn_tf.datasets import Batch, Batching, Dataset, Vocabulary, open_dataset
from returnn_tf.engine.effects import Results
from returnn_tf.engine.job import Job, dataset_setting
from returnn_tf.engine.machine import TrainedModel
from returnn_tf.engine.outputs import Output
from returnn_tf.engine.scores import Totals, score_results
from returnn_tf.engine.team import Team
from returnn_tf.errors import Place, blame
from returnn_tf.files import atomic_path, require_new
from returnn_tf.graph.program import Program
from returnn_tf.log import log
from returnn_tf.network import Mode, Network, compile_network
from returnn_tf.text import printable

# Characters and bytes can be labels. Written as they are, these would shift all later lines.
_LINE_BREAKS = str.maketrans({"\n": "\\n", "\r": "\\r"})


def search_job(config: Config) -> tuple[Job, Network, list[Output]]:
    layers = config.get("search_output_layer", str | Sequence[str], "output")
    names = [layers] if isinstance(layers, str) else list(layers)
    network = compile_network(config, Mode(search=True), outputs=names)
    outputs = [Output(network, name) for name in names]
    name, spec = dataset_setting(config, "search_data", "eval")
    # Results do not depend on the batch, so sequences of like length may as well share one.
    dataset = open_dataset(spec, name=name, config=config, default_ordering="sorted_reverse")
    results = {key: value for output in outputs for key, value in output.results.items()}
    results |= _scores(network, dataset) if config.get("search_do_eval", bool, True) else {}
    return Job(network, results, dataset, Batching.from_config(config, role="search")), network, outputs


def search(config: Config, team: Team) -> None:
    trained = TrainedModel(config, team)
    file = config.get("search_output_file", str | Path)
    as_text = config.get("search_output_file_format", Literal["txt", "py"], "txt") == "txt"
    if file and team.workers.writes:
        with blame(Place.setting("search_output_file")):
            require_new(file)

    job, network, outputs = search_job(config)
    one_layer = isinstance(config.get("search_output_layer", str | Sequence[str], "output"), str)
    vocabularies = [output.vocabulary(job.dataset) if output.data.sparse else None for output in outputs]
    machine = trained.load(network, job.program)

    def of_sequence(batch: Batch, values: Results, row: int) -> tuple[int, str, Any]:
        by_layer = {o.layer: _result(o, v, values, row) for o, v in zip(outputs, vocabularies, strict=True)}
        return batch.indices[row], batch.tags[row], by_layer[outputs[0].layer] if one_layer else by_layer

    # A dataset without random access counts its indices on each worker.
    found: dict[tuple[int, str], Any] = {}
    totals = Totals()
    for index, tag, result in job.collect(machine, "search", of_sequence, totals):
        found[index, tag] = result
        if not file:
            log.info(printable(f"{tag}: {result}"))
    log.info(f"Searched {len(found)} sequences" + (f": {totals}" if totals.sums else ""))
    if file and team.workers.writes:
        _write(Path(file), [(tag, found[index, tag]) for index, tag in sorted(found, key=lambda key: key[0])], as_text)


def _scores(network: Network, dataset: Dataset) -> dict[Any, Any]:
    """The losses whose targets the dataset has."""
    has = dataset.streams.keys()
    return score_results(score for score in network.scores if has >= set(Program(score_results([score])).streams))


def _result(output: Output, vocabulary: Vocabulary | None, values: Mapping[Any, np.ndarray], row: int) -> Any:
    def written(*place: int) -> Any:
        array = output.sequence(values, *place)
        return array.tolist() if vocabulary is None or array.ndim > 1 else vocabulary.decode(np.atleast_1d(array))

    if not output.has_beam:
        return written(row)
    return [(score, written(row, place)) for place, score in enumerate(output.scores(values, row))]


def _write(file: Path, results: list[tuple[str, Any]], as_text: bool) -> None:
    if as_text:
        text = "".join(f"{str(result).translate(_LINE_BREAKS)}\n" for _, result in results)
    else:
        text = "{\n" + "".join(f"{tag!r}: {result!r},\n" for tag, result in results) + "}\n"
    with atomic_path(file) as scratch:
        scratch.write_bytes(gzip.compress(text.encode()) if file.suffix == ".gz" else text.encode())
    log.info(f"Wrote {file}")
