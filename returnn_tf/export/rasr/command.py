"""What the tool compile_tf_graph does. The network is compiled before TensorFlow is imported."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from returnn_tf.config import Config
from returnn_tf.engine.stages import use_stage
from returnn_tf.errors import UserError
from returnn_tf.export.rasr.results import (
    ASSIGNED,
    Results,
    effect_results,
    layer_results,
    loss_results,
    optimized,
    with_batch_of,
)
from returnn_tf.files import write_text
from returnn_tf.graph.neighbours import SEGMENT_COUNT
from returnn_tf.log import log
from returnn_tf.network import Mode, Network, compile_network
from returnn_tf.network.decoder import compile_decoder
from returnn_tf.startup import configure_tensorflow, start_tensorflow

if TYPE_CHECKING:
    from returnn_tf.export.rasr.graph import RasrGraph

FORMATS = (".meta", ".metatxt", ".pb", ".pbtxt", ".logdir")
TRAIN_FLAG_IS_INPUT = -1


@dataclass(frozen=True, kw_only=True)
class GraphOptions:
    """The flags of the tool."""

    output_file: Path | None = None
    output_file_model_params_list: Path | None = None
    output_file_state_vars_list: Path | None = None
    epoch: int | None = None
    train: int = 0
    eval: int = 0
    search: int = 0
    summaries_tensor_name: str | None = None
    rec_step_by_step: str | None = None
    rec_step_by_step_output_file: Path | None = None
    update_i_in_graph: bool = False
    stock_ops_only: bool = False

    def __post_init__(self) -> None:
        if self.output_file is not None and self.output_file.suffix not in FORMATS:
            raise UserError(f"The name of the graph's file tells its format, so it must end in {', '.join(FORMATS)}.")
        if self.epoch is not None and self.epoch < 1:
            raise UserError(f"--epoch is {self.epoch}, but epochs count from 1.")
        for flag in ("rec_step_by_step_output_file", "update_i_in_graph"):
            if getattr(self, flag) and not self.rec_step_by_step:
                raise UserError(f"--{flag} is for step-by-step graphs. Name their layer with --rec_step_by_step.")
        if self.rec_step_by_step and (self.train or self.eval):
            raise UserError("A step-by-step graph has no losses and no dropout. Remove --train and --eval.")


def compile_graph(config: Config, options: GraphOptions) -> None:
    use_stage(config, options.epoch)
    for key, preload in config.get("preload_from_files", Mapping[str, Mapping[str, Any]], {}).items():
        if not preload.get("init_for_train"):
            log.warning(f"RASR loads one checkpoint, so that must hold what preload_from_files {key!r} would supply.")
    graph = (
        _step_graph(config, options.rec_step_by_step, options) if options.rec_step_by_step else _graph(config, options)
    )
    from returnn_tf.export.rasr.graph import name_of
    from returnn_tf.export.rasr.sequences import add_summaries

    if options.summaries_tensor_name:
        add_summaries(graph, options.summaries_tensor_name)
    if options.output_file is not None:
        graph.write(options.output_file)
        log.info(f"Wrote {options.output_file}")
    else:
        log.info("The graph builds. To write it, give --output_file.")
    for file, names in (
        (options.output_file_model_params_list, map(name_of, graph.parameters.values())),
        (options.output_file_state_vars_list, graph.state_names()),
    ):
        if file is not None:
            write_text(file, "".join(f"{name}\n" for name in names))


def _graph(config: Config, options: GraphOptions) -> RasrGraph:
    mode = Mode(options.train == 1, bool(options.search), bool(options.train or options.eval), foreign_state=True)
    network, results = _compiled(config, mode)
    in_training = None
    if options.train == TRAIN_FLAG_IS_INPUT:
        trained, in_training = _compiled(config, replace(mode, train=True))
        unchanged: Results = {(ASSIGNED, name): trained.parameters[name].value.wire for name in trained.assignments}
        results = {key: wire for key, wire in (unchanged | results).items() if key in in_training}
        in_training = {key: in_training[key] for key in results}
        network = replace(network, parameters={**network.parameters, **trained.parameters})
    graph = _empty_graph(config, network, options)
    from returnn_tf.export.rasr.sequences import add_results

    add_results(graph, results, in_training)
    return graph


def _compiled(config: Config, mode: Mode) -> tuple[Network, Results]:
    network = compile_network(config, mode, outputs=config.list("search_output_layer") if mode.search else [])
    results = layer_results(network, config.typed_value("network"))
    needed = [network.layers["output"].value.wire] if "output" in network.layers else list(results.values())
    results |= effect_results(network) | (loss_results(network) if mode.score else {})
    return network, optimized(with_batch_of(needed, results, network))


def _step_graph(config: Config, layer: str, options: GraphOptions) -> RasrGraph:
    network, decoder = compile_decoder(config, layer)
    encoder_layers = {name: given for name, given in config.typed_value("network").items() if name != layer}
    needed = list(decoder.encoder.values())
    results = optimized(with_batch_of(needed, layer_results(network, encoder_layers), network))
    graph = _empty_graph(config, network, options)
    from returnn_tf.export.rasr.sequences import add_results
    from returnn_tf.export.rasr.steps import StepGraph

    encoder = with_batch_of(needed, decoder.encoder | {SEGMENT_COUNT: network.extern_data.batch.size.wire}, network)
    add_results(graph, results)
    steps = StepGraph(graph, replace(decoder, encoder=encoder), counts_steps=options.update_i_in_graph)
    if options.rec_step_by_step_output_file is not None:
        write_text(options.rec_step_by_step_output_file, json.dumps(steps.description(), indent=2) + "\n")
    return graph


def _empty_graph(config: Config, network: Network, options: GraphOptions) -> RasrGraph:
    config.set("device", "cpu")  # nothing is run here
    configure_tensorflow(config)
    # The LSTM's is the one library that RASR setups load.
    native_ops = frozenset() if options.stock_ops_only else start_tensorflow(config) & {"lstm"}
    from returnn_tf.export.rasr.graph import RasrGraph

    return RasrGraph(network.extern_data, network.parameters, native_ops)
