"""The compiler's front door."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.node import OwnedBy
from returnn_tf.graph.value import Value
from returnn_tf.network import behavior, tasks
from returnn_tf.network.extern_data import ExternData
from returnn_tf.network.layer import Built, Mode
from returnn_tf.network.loss import Score, summarize
from returnn_tf.network.record import ParameterInfo, Record, Tap, Traced
from returnn_tf.network.scope import Compilation, Scope

_ONLY_DICTS = "Only models that are given as a `network` dict run here, on TensorFlow."


@dataclass(frozen=True)
class Network:
    extern_data: ExternData
    layers: Mapping[str, Built]  # by path. Those in loops only if they were asked for
    traced: Mapping[str, Traced]  # every layer, by path
    parameters: Mapping[str, ParameterInfo]
    scores: list[Score]
    assignments: Mapping[str, Value]
    kept: Mapping[str, Value]
    taps: list[Tap]
    looks_across_time: bool  # if not, sequences may be cut and joined

    def objective(self, *, with_penalties: bool = True) -> Value:
        """What training minimises."""
        terms = [score.objective for score in self.scores if score.objective is not None]
        if not terms:
            message = 'No layer has a loss to train on. Give one a "loss", such as "ce", and a "target".'
            raise UserError(message, place=Place.setting("network"))
        return sum([*terms[1:], *(self.penalties() if with_penalties else ())], terms[0])

    def penalties(self) -> list[Value]:
        penalized = (info for info in self.parameters.values() if info.l2)
        return [x.l2 * ops.reduce(ops.elementwise("square", x.value), "sum", x.value.dims) for x in penalized]


def compile_network(
    config: Config, mode: Mode, *, outputs: Iterable[str] = (), layers: Mapping[str, Any] | None = None
) -> Network:
    """Builds "output", the layers with a loss or is_output_layer, `outputs`, and all that they read.

    `layers` stands in for the config's `network`.
    """
    _refuse_other_backends(config)
    layers = config.get("network", dict) if layers is None else layers
    if layers is None:
        raise UserError('The config has no network. Give it one, as in network = {"output": {"class": ...}}.')
    version = config.get("behavior_version", int, 0)
    if not 0 <= version <= behavior.LATEST:
        raise UserError(f"The versions are 0 to {behavior.LATEST}.", place=Place.setting("behavior_version"))

    extern_data, record = ExternData(config), Record()
    root = Scope(Compilation(config, extern_data, version), layers, mode, record, agenda=[])
    outputs = list(outputs)
    with blame(Place.setting("network")):
        root.demand(outputs)
        if mode.stepwise is None:
            root.demand(root.roots())
            root.demand_extra_nets()
        if not root.agenda:
            raise UserError('The network needs a layer named "output", or one with a loss or is_output_layer.')
        tasks.run(root.work_off_agenda())
    scores: list[Score] = []
    for use in record.losses:
        with blame(use.ctx.place, option="loss"), OwnedBy(f"{use.ctx.path} (loss)"):
            score = summarize(use)
        taken = any(other.layer == score.layer for other in scores)  # by the same layer outside an extra net
        scores.append(replace(score, layer=score.path) if taken else score)
    asked_for = {name: built for name in outputs if (built := root.built[name])}
    return Network(
        extern_data,
        record.layers | asked_for,
        record.traced,
        record.parameters,
        scores,
        record.assignments,
        record.kept,
        record.taps,
        record.looks_across_time,
    )


def _refuse_other_backends(config: Config) -> None:
    backend = config.get("backend", str, "tensorflow")
    if backend not in ("tensorflow", "tensorflow-net-dict"):
        name = "PyTorch" if backend == "torch" else backend
        raise UserError(f"RETURNN's {name} backend is not supported. {_ONLY_DICTS}", place=Place.setting("backend"))
    for key in ("get_model", "use_theano"):
        if config.typed_value(key):
            raise UserError(f"{key} is not supported. {_ONLY_DICTS}", place=Place.setting(key))
