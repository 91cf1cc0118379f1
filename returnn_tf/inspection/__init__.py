"""The commands `check` and `draw`. They read no data, and import TensorFlow only if the config's own code needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from returnn_tf.config import Config, load_config
from returnn_tf.config.refusals import refused_settings
from returnn_tf.errors import UserError
from returnn_tf.files import write_text
from returnn_tf.inspection import report
from returnn_tf.inspection.parallel import ahead_of_time
from returnn_tf.inspection.spelling import misspelt_settings
from returnn_tf.inspection.summary import LayerSummary, ParameterSize, sizes_of, summarize
from returnn_tf.network import Mode, Network, compile_network


def check(files: Sequence[str], overrides: Mapping[str, str]) -> None:
    """Compiles the config for training and for search, and prints its layers."""
    config = load_config(files, overrides)
    for warning in misspelt_settings(config.files, overrides):
        print(f"Warning: {warning}")
    own_task = config.get("task", str, "train")
    for key in refused_settings(config, own_task):
        print(f"Warning: The task {own_task} will refuse the setting {key}, which is not supported here. Remove it.")
    # A config may read `task`, and build another network for each.
    config = config if own_task == "train" else load_config(files, {**overrides, "task": "train"})
    with ahead_of_time(lambda: _for_search(files, overrides)) as searched:
        network, training = _compile(config, search=False)
        search, parameters = searched()
    summaries, parameters = {"training": training, "search": search}, parameters | sizes_of(network)
    print(*report.table(summaries), "", *report.totals(summaries, list(parameters.values())), sep="\n")
    if own_task == "train" and all(score.objective is None for score in network.scores):
        print('Warning: No layer has a loss to train on. Give one a "loss", such as "ce", and a "target".')


def _for_search(
    files: Sequence[str], overrides: Mapping[str, str]
) -> tuple[dict[str, LayerSummary], dict[str, ParameterSize]]:
    config = load_config(files, {**overrides, "task": "search"})
    try:
        network, summaries = _compile(config, search=True)
    except UserError as error:
        error.message += "\nThis arises in search. The network for training is sound."
        raise
    return summaries, sizes_of(network)


def draw(files: Sequence[str], overrides: Mapping[str, str]) -> None:
    """Writes a picture of the network for search if that is the config's task, and else for training."""
    from returnn_tf.inspection import picture  # `check` starts faster without

    pictures = [file for file in files if file.lower().endswith(".svg")]
    configs = [file for file in files if file not in pictures]
    if len(pictures) > 1 or not configs:
        raise UserError("draw takes a config, and at most one .svg file to write.")
    config = load_config(configs, overrides)
    _, summaries = _compile(config, search=config.get("task", str) == "search")
    path = pictures[0] if pictures else f"{Path(configs[0]).stem}.svg"
    write_text(path, picture.draw(summaries))
    print(f"Wrote {path}")


def _compile(config: Config, *, search: bool) -> tuple[Network, dict[str, LayerSummary]]:
    if config.typed_value("pretrain") or config.typed_value("get_network"):
        from returnn_tf.engine.stages import use_stage  # the engine takes long to import

        use_stage(config, None)
    given = config.get("search_output_layer", str | Sequence[str], ()) if search else ()
    outputs = [given] if isinstance(given, str) else given
    network = compile_network(config, Mode(search=True) if search else Mode(train=True, score=True), outputs=outputs)
    results = [x for score in network.scores for x in (score.score, score.error) if x is not None]
    if search or not results:
        results += [network.layers[name].value for name in outputs or {"output"} & network.layers.keys()]
    return network, summarize(network, results)
