"""The net of each epoch: `network`, the stages of `pretrain`, or what `get_network` gives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from returnn_tf.compat.utilities import with_epoch_values
from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame, user_code
from returnn_tf.options import check_value, from_options

MAX_STAGES = 10_000
Net = dict[str, Any]
CopyMode = Literal["ifpossible", "subset", True] | None


@dataclass(frozen=True, kw_only=True)
class Pretrain:
    construction_algo: Callable[..., Any] | Literal["from_output", "from_input", "no_network_modifications"] | None = (
        None
    )
    repetitions: int | Sequence[int] | Mapping[Literal["default", "final"], int] | None = None
    copy_param_mode: CopyMode = None
    output_layers: Sequence[str] = ("output",)
    input_layers: Sequence[str] = ("data",)

    unsupported = ("greedy",)

    def epochs_of(self, index: int, is_last: bool) -> int:
        given = self.repetitions or 1
        if isinstance(given, Mapping):
            return given.get("final" if is_last and "final" in given else "default", 1)
        return given if isinstance(given, int) else given[min(index, len(given) - 1)]


@dataclass(frozen=True, eq=False)
class Stage:
    layers: Net | None
    settings: Mapping[str, Any]  # its "#config"
    copies_subset: bool

    def same_as(self, other: Stage) -> bool:
        return _same(self.layers, other.layers) and _same(self.settings, other.settings)

    def at(self, epoch: int) -> Stage:
        """With a value in place of each WrapEpochValue."""
        with user_code():
            layers, settings = (with_epoch_values(part, epoch) for part in (self.layers, self.settings))
        unchanged = layers is self.layers and settings is self.settings
        return self if unchanged else Stage(layers, settings, self.copies_subset)


class Stages:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._overridden: dict[str, Any] = {}
        self._get_network = config.get("get_network", Callable[..., Any])
        self._final = config.get("network", dict)
        self._made: dict[int, Stage] = {}
        with blame(Place.setting("pretrain")):
            self._pretraining = [stage.at(epoch) for epoch, stage in enumerate(self._pretraining_epochs(), 1)]

    @property
    def pretraining_epochs(self) -> int:
        return len(self._pretraining)

    def known_ahead(self) -> list[Stage]:
        """The stages of pretraining, which can be checked before any of them runs. Of those with one net, the first."""
        stages = list(dict.fromkeys(self._pretraining))
        return stages[:1] + [stage for old, stage in itertools.pairwise(stages) if not _same(old.layers, stage.layers)]

    def of(self, epoch: int) -> Stage:
        if epoch <= self.pretraining_epochs:
            return self._pretraining[epoch - 1]
        if self._get_network is None:
            return _stage(self._final).at(self.pretraining_epochs or epoch)
        if epoch not in self._made:
            with blame(Place.setting("get_network")):
                with user_code():
                    net = self._get_network(epoch=epoch, config=self._config)
                self._made[epoch] = _stage(_copied(_checked(net, f"get_network for epoch {epoch}"))).at(epoch)
        return self._made[epoch]

    def enter(self, stage: Stage) -> None:
        """Puts the stage's net and settings into the config, where config code may look for them too."""
        settings = self._config.typed_dict
        settings.update(self._overridden)
        self._overridden = {key: settings.get(key) for key in stage.settings}
        settings.update(stage.settings, network=stage.layers)

    def _pretraining_epochs(self) -> Iterator[Stage]:
        options = _pretrain_options(self._config)
        if options is None:
            return
        if self._get_network is not None or self._final is None:
            raise UserError("pretrain makes its stages from `network`. With get_network, remove pretrain.")
        if callable(options.construction_algo):
            nets = list(_constructed(self._final, options.construction_algo))
        elif options.construction_algo == "from_input":
            nets = _grown(self._final, options)
        else:
            nets = [] if options.construction_algo == "no_network_modifications" else _cut(self._final, options)
        for index, net in enumerate([*nets, self._final]):
            epochs = check_value("#repetition", net.get("#repetition"), int | None)
            stage = _stage(net, options.copy_param_mode)
            yield from [stage] * (options.epochs_of(index, index == len(nets)) if epochs is None else epochs)


def use_stage(config: Config, epoch: int | None) -> None:
    """Gives the config the net and the settings of that epoch, or else of the last."""
    stages = Stages(config)
    stages.enter(stages.of(epoch or max(config.get("num_epochs", int, 1), stages.pretraining_epochs + 1)))


def _pretrain_options(config: Config) -> Pretrain | None:
    given = config.get("pretrain", Mapping[str, Any] | Literal["default", ""] | bool)
    if not given:
        return None
    if not isinstance(given, Mapping):
        given = {
            "construction_algo": config.typed_value("pretrain_construction_algo"),
            "repetitions": config.get("pretrain_repetitions", int | Sequence[int] | Mapping[str, int]),
            "copy_param_mode": config.typed_value("pretrain_copy_output_layer"),
        }
    return from_options(Pretrain, given)


def _stage(net: Net | None, copy_mode: CopyMode = None) -> Stage:
    """Keys that start with # are no layers."""
    if net is None:
        return Stage(None, {}, False)
    if "#trainable_layers" in net:
        raise UserError('"#trainable_layers" is not supported. Give the other layers "trainable": False.')
    return Stage(
        {name: layer for name, layer in net.items() if not str(name).startswith("#")},
        check_value("#config", net.get("#config", {}), Mapping[str, Any]),
        check_value("#copy_param_mode", net.get("#copy_param_mode", copy_mode), CopyMode) == "subset",
    )


def _constructed(final: Net, construct: Callable[..., Any]) -> Iterator[Net]:
    for index in itertools.count():
        with user_code():
            net = construct(idx=index, net_dict=_copied(final))
        if net is None:
            return
        if index == MAX_STAGES:
            raise UserError(f"construction_algo has made {MAX_STAGES} stages. It must return None after the last.")
        yield _checked(net, f"construction_algo for idx {index}")


def _cut(final: Net, options: Pretrain) -> list[Net]:
    """Ever smaller nets, smallest first. In each, the output layers skip one more level of hidden layers."""

    def is_hidden(name: str) -> bool:
        return name in final and name not in options.input_layers

    nets, outputs = [final], [name for name in options.output_layers if name in final]
    for _ in final:  # a cycle would go on for ever
        net = dict(nets[0])
        for output in outputs:
            below = [_sources(final[name]) if is_hidden(name) else [name] for name in _sources(net[output])]
            skipping = list(dict.fromkeys(itertools.chain(*below)))
            if any(map(is_hidden, skipping)):
                net[output] = {**net[output], "from": skipping}
        if _same(net, nets[0]):
            break
        nets.insert(0, net)
    return nets[:-1]


def _grown(final: Net, options: Pretrain) -> list[Net]:
    """Ever larger nets. In each, the output layers read the next level of hidden layers, counted from the input."""
    outputs = [name for name in options.output_layers if name in final]
    needed = [source for name in outputs for source in _sources(final[name])]
    for name in needed:  # which grows meanwhile
        needed += [source for source in _sources(final.get(name)) if source not in needed]
    hidden = [name for name in final if name in needed and name not in (*options.input_layers, *outputs)]
    nets = []
    while level := [name for name in hidden if not set(_sources(final[name])) & set(hidden)]:
        hidden = [name for name in hidden if name not in level]
        nets.append(final | {name: {**final[name], "from": level} for name in outputs})
    return nets[:-1]


def _sources(layer: Any) -> list[str]:
    given = layer.get("from", "data") if isinstance(layer, Mapping) else []
    return [given] if isinstance(given, str) else list(given)


def _checked(net: Any, source: str) -> Net:
    if not isinstance(net, dict):
        raise UserError(f"{source} gave {net!r:.60}, but must give a network dict.")
    return net


def _copied(value: Any) -> Any:
    """Copies the containers only: a Dim or a function must stay itself."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return type(value)(map(_copied, value)) if type(value) in (list, tuple, set) else value


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(_same(a[key], b[key]) for key in a)
    if isinstance(a, (list, tuple)) and isinstance(b, (list, tuple)):
        return len(a) == len(b) and all(map(_same, a, b))
    return np.array_equal(a, b) if isinstance(a, np.ndarray) or isinstance(b, np.ndarray) else bool(a == b)
