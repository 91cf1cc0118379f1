"""returnn-tf export CONFIG... --format savedmodel|onnx"""

from __future__ import annotations

import importlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from returnn_tf.commands import COMMANDS
from returnn_tf.config import Config
from returnn_tf.config.arguments import open_config, take_flags
from returnn_tf.datasets import Batching, batches, check_batch, check_streams, open_dataset
from returnn_tf.datasets.extras import import_extra
from returnn_tf.engine.job import dataset_setting, declared_streams
from returnn_tf.engine.machine import TrainedModel
from returnn_tf.errors import UserError, suggest
from returnn_tf.export.portable.function import Arrays, Call, axis_names
from returnn_tf.export.portable.plans import Chunked, Plan, Stepwise, Whole
from returnn_tf.export.portable.verification import Mismatch, random_inputs
from returnn_tf.graph.primitives.alignments import PrefixSearch
from returnn_tf.graph.primitives.arithmetic import Reduce, TopK
from returnn_tf.graph.primitives.indexing import Ranking
from returnn_tf.graph.primitives.sources import Stream
from returnn_tf.graph.program import Program
from returnn_tf.log import log
from returnn_tf.startup import quiet_tensorflow

# Each module has `write` and `read`.
_FORMATS = {"savedmodel": "returnn_tf.export.portable.savedmodel", "onnx": "returnn_tf.export.onnx.files"}
_LENGTHS = ([45, 26, 3], [7, 4, 1])  # the second is for a model that cannot take the first
_ATTEMPTS = 3


def export(arguments: Sequence[str]) -> None:
    flags, arguments = take_flags(arguments, COMMANDS["export"].defaults)
    _check_flags(flags)
    config, trained, plan = _planned(arguments, flags)
    path = Path(flags["--output"] or f"{config.files[0].stem}.{flags['--format']}")
    if os.path.lexists(path):
        raise UserError(f"{path} exists. Remove it, or give another name with --output.")
    samples = _samples(config, plan, flags["--verify_on"])

    machine = plan.load(trained)
    reference = plan.reference(machine)
    with quiet_tensorflow():
        files = importlib.import_module(_FORMATS[flags["--format"]])
    with _published(path) as scratch:
        files.write(scratch, plan.functions, machine.model.values())
        largest = _verify(plan, files.read(scratch, plan.functions), reference, samples)
    for name, function in plan.functions.items():
        log.info(f"The function {name!r}:")
        tensors = [("in ", key, op.data) for key, op in function.inputs.items()]
        for role, key, data in tensors + [("out", key, wire.data) for key, wire in function.outputs.items()]:
            sizes = ("?" if str(size).startswith(key) else str(size) for size in axis_names(data, key))
            log.info(f"  {role} {key}: {data.dtype} [{', '.join(sizes)}]")
    log.info(f"Wrote {path}. Loaded again, it differs from our own results by {largest:.1g}.")


def _check_flags(flags: Mapping[str, Any]) -> None:
    if (name := flags["--format"]) not in _FORMATS:
        found = "Name the format with --format." if name is None else f"There is no format {name!r}."
        raise UserError(f"{found} {suggest(name, _FORMATS)}")
    if len(kinds := [flag for flag in ("--search", "--streaming", "--steps") if flags[flag]]) > 1:
        raise UserError(f"{' and '.join(kinds)} are different kinds of export. Give one of them.")
    for module in ("onnx", "onnxruntime") if name == "onnx" else ():
        import_extra(module, extra="onnx")


def _planned(arguments: Sequence[str], flags: Mapping[str, Any]) -> tuple[Config, TrainedModel, Plan]:
    """A config may read `task`, and build another network for each."""

    def plan_for(task: str) -> tuple[Config, TrainedModel, Plan]:
        config = open_config([*arguments, "++task", task])
        config.set("mixed_precision", False)  # which is for training, and an export is in float32
        trained, search = TrainedModel(config), task == "search"
        default = ["output"] if flags["--steps"] else config.list(f"{task}_output_layer", ["output"])
        layers = list(dict.fromkeys(flags["--layer"].split(","))) if flags["--layer"] else default
        if not flags["--steps"]:
            return config, trained, (Chunked if flags["--streaming"] else Whole)(config, layers, search=search)
        if len(layers) > 1:
            raise UserError("With --steps, --layer names one rec layer.")
        return config, trained, Stepwise(config, layers[0])

    if flags["--streaming"]:
        return plan_for("forward")
    if flags["--search"] or flags["--steps"] or open_config(arguments).get("task", str) == "search":
        return plan_for("search")
    config, trained, plan = plan_for("forward")
    if not flags["--layer"] and _gives_its_targets(plan):
        log.info("The output is a choice, so this exports the search.")
        return plan_for("search")
    return config, trained, plan


def _gives_its_targets(plan: Plan) -> bool:
    """As a decoder does when it is not searching."""
    streams = plan.network.extern_data.streams
    has_choice = any(layer.class_name == "choice" for layer in plan.network.traced.values())
    reads_targets = any(not streams[key].available_for_inference for key in plan.streams)
    return has_choice and reads_targets and not any(wire.data.is_float for wire in plan.entry.outputs.values())


def _samples(config: Config, plan: Plan, dataset_key: str | None) -> Sequence[Arrays]:
    if dataset_key is None:
        return [random_inputs(plan.entry, lengths, seed) for lengths in _LENGTHS for seed in range(_ATTEMPTS)]
    name, spec = dataset_setting(config, dataset_key)
    reading = Program({key: plan.network.extern_data.value(key) for key in plan.streams})
    dataset, streams = open_dataset(spec, name=name, config=config), declared_streams(plan.network, reading)
    check_streams(dataset, streams)
    inputs, samples = {key: op for key, op in plan.entry.inputs.items() if isinstance(op, Stream)}, []
    with closing(batches(dataset, 1, streams, Batching(max_seqs=3, keep_whole=True))) as remaining:
        for _, batch in zip(range(_ATTEMPTS), remaining, strict=False):
            check_batch(batch, streams)
            data, lengths = batch.data, batch.lengths
            samples.append(
                {key: data[op.key] if op.axis is None else lengths[op.key][op.axis] for key, op in inputs.items()}
            )
    return samples


def _verify(plan: Plan, calls: Mapping[str, Call], reference: Call, samples: Sequence[Arrays]) -> float:
    """Rounding can turn a near tie the other way, so a model that picks labels gets further batches to agree on."""
    ops = [node.op for node in plan.entry.nodes]
    picks = any(
        isinstance(op, (TopK, Ranking, PrefixSearch)) or (isinstance(op, Reduce) and "arg" in op.mode) for op in ops
    )
    mismatches, refusal = [], "The dataset has no sequences."
    for inputs in samples:
        try:
            wanted = reference(inputs)
        except UserError as error:
            refusal = error.message
            continue
        try:
            return plan.difference(calls, inputs, wanted)
        except Mismatch as mismatch:
            mismatches.append(mismatch)
            if not picks or len(mismatches) == _ATTEMPTS:
                break
    if mismatches:
        raise mismatches[0]
    mend = "Name a dataset of the config that it can take, as in --verify_on dev."
    raise UserError(f"The export cannot be checked, as the model refuses the inputs for that. {refusal}\n{mend}")


@contextmanager
def _published(path: Path) -> Iterator[Path]:
    """A place for a file or a folder, which gets the name `path` if the block ends well."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export.", dir=path.parent) as folder:
            yield Path(folder, "export")
            os.rename(Path(folder, "export"), path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from None
