"""What tools/compile_tf_graph.py does."""

from __future__ import annotations

from collections.abc import Hashable
from pathlib import Path

from returnn_tf.config import Config
from returnn_tf.engine.stages import use_stage
from returnn_tf.errors import UserError
from returnn_tf.files import write_text
from returnn_tf.graph import ops
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.program import Program, by_sequence
from returnn_tf.graph.value import Value
from returnn_tf.log import log
from returnn_tf.network import Mode, Network, compile_network
from returnn_tf.startup import start_tensorflow
from returnn_tf.tensor import BATCH

FORMATS = (".meta", ".metatxt", ".pb", ".pbtxt")


def compile_graph(
    config: Config, file: Path | None, *, search: bool, params_list: Path | None, state_list: Path | None
) -> None:
    if file is not None and file.suffix not in FORMATS:
        raise UserError(f"The name of the graph's file tells its format, so it must end in {' or '.join(FORMATS)}.")
    use_stage(config, config.get("epoch", int))
    network = compile_network(config, Mode(search=search), outputs=config.list("search_output_layer") if search else [])
    program = Program(_results(network, config) | {("kept", name): x for name, x in network.kept.items()})
    config.set("device", "cpu")  # nothing is run here
    native_ops = start_tensorflow(config) & {"lstm"}  # the one library that RASR setups load
    from returnn_tf.export.rasr import RasrGraph, names_of

    graph = RasrGraph(network, program, native_ops)
    if file is not None:
        graph.write(file)
        log.info(f"Wrote {file}")
    if params_list is not None:
        write_text(params_list, names_of(graph.parameters))
    if state_list is not None:
        write_text(state_list, names_of(graph.states))


def _results(network: Network, config: Config) -> dict[Hashable, Value]:
    """Each layer of the top level that is a batch of sequences, with its lengths, and its scores if it has a beam."""
    results: dict[Hashable, Value] = {}
    for name, given in config.typed_value("network").items():
        built = network.layers.get(name)
        if built is None or BATCH not in built.value.dims or built.value.data.time is None:
            continue
        parts = by_sequence(built.value, network.extern_data.batch)
        labels = {"value": "output_batch_major", 0: "output_lengths", "scores": "beam_scores"}
        for part in (part for part in labels if part in parts):
            x = parts[part]
            if built.value.beam is not None and part != "scores":
                x = _beam_in_batch(x)
            for scope in (name, f"{name}/rec") if given["class"] == "rec" else (name,):
                results[f"{scope}/{labels[part]}"] = x
    return results


def _beam_in_batch(x: Value) -> Value:
    """As in RETURNN, the hypotheses of a sequence are neighbouring rows."""
    merged = ops.merge(bare(x), x.dims[:2])
    return ops.transpose(merged, (*(dim for dim in merged.dims if dim not in x.dims), *x.dims[2:]))
