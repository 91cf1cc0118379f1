"""How each parameter is updated, as a config asks for it. `backend.updates` applies these rules."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame, suggest
from returnn_tf.network.behavior import Change
from returnn_tf.network.record import ParameterInfo
from returnn_tf.options import check_options, from_options, option_types

_DEFAULT_EPSILON = 1e-16


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    learning_rate: float | None = None  # in place of the epoch's
    learning_rate_multiplier: float = 1.0
    use_locking: bool = False  # has no effect

    @property
    def slots(self) -> dict[str, float]:
        """What it stores beside each parameter, and the values at the start."""
        return {}


@dataclass(frozen=True, kw_only=True)
class GradientDescent(Optimizer):
    pass


@dataclass(frozen=True, kw_only=True)
class Momentum(Optimizer):
    momentum: float
    use_nesterov: bool = False

    @property
    def slots(self) -> dict[str, float]:
        return {"m": 0.0}


@dataclass(frozen=True, kw_only=True)
class Adam(Optimizer):
    epsilon: float
    beta1: float = 0.9
    beta2: float = 0.999

    def __post_init__(self) -> None:
        if not (0 <= self.beta1 < 1 and 0 <= self.beta2 < 1):
            raise UserError(f"beta1 and beta2 are at least 0 and below 1, unlike {self.beta1} and {self.beta2}.")

    @property
    def slots(self) -> dict[str, float]:
        return {"m": 0.0, "v": 0.0}


@dataclass(frozen=True, kw_only=True)
class Nadam(Adam):
    pass


@dataclass(frozen=True, kw_only=True)
class AdamW(Adam):
    weight_decay: float = 0.004


@dataclass(frozen=True, kw_only=True)
class AMSGrad(Adam):
    @property
    def slots(self) -> dict[str, float]:
        return {"m": 0.0, "v": 0.0, "v_max": 0.0}


@dataclass(frozen=True, kw_only=True)
class Adagrad(Optimizer):
    initial_accumulator_value: float = 0.1

    @property
    def slots(self) -> dict[str, float]:
        return {"v": self.initial_accumulator_value}


@dataclass(frozen=True, kw_only=True)
class Adadelta(Optimizer):
    epsilon: float
    rho: float = 0.95

    @property
    def slots(self) -> dict[str, float]:
        return {"v": 0.0, "a": 0.0}


@dataclass(frozen=True, kw_only=True)
class RMSProp(Optimizer):
    epsilon: float
    momentum: float
    decay: float = 0.9

    unsupported = ("centered",)

    @property
    def slots(self) -> dict[str, float]:
        return {"v": 1.0, "m": 0.0}


OPTIMIZERS: dict[str, Any] = {"sgd": GradientDescent} | {
    cls.__name__.lower(): cls
    for cls in (GradientDescent, Momentum, Adam, Nadam, AdamW, AMSGrad, Adagrad, Adadelta, RMSProp)
}
_FLAGS = ("adam", "nadam", "adadelta", "adagrad", "rmsprop", "momentum")


@dataclass(frozen=True, kw_only=True)
class Treatment:
    """What a gradient passes, in this order. Each is a setting, and an option of `updater_opts`. 0 turns one off."""

    accum_grad_multiple_step: int = 0
    gradient_noise: float = 0.0
    gradient_clip: float = 0.0
    gradient_clip_norm: float = 0.0
    gradient_clip_global_norm: float = 0.0
    gradient_nan_inf_filter: bool = False

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if value < 0:
                raise UserError(f"{key} is {value}, but cannot be negative. 0 turns it off.")


@dataclass(frozen=True)
class UpdateRule:
    optimizer: Optimizer
    treatment: Treatment = field(default_factory=Treatment)
    shrinkage: float = 0.0  # the share that the parameter loses before each update


def update_rules(config: Config, parameters: Mapping[str, ParameterInfo]) -> dict[str, UpdateRule]:
    """For each trainable parameter."""
    hints, treatment = option_types(Treatment), Treatment()
    for key, hint in hints.items():
        with blame(Place.setting(key)):
            treatment = replace(treatment, **{key: config.get(key, hint, getattr(treatment, key))})
    with blame(Place.setting("optimizer")):
        optimizer = _optimizer(config, config.get("optimizer", Mapping[str, Any] | str) or _from_flags(config))
    decoupled, rules = config.get("decouple_constraints", bool, False), {}
    for name, info in parameters.items():
        if info.trainable:
            with blame(info.place, option="updater_opts"):
                own = check_options(info.updater_opts, hints | {"optimizer": Mapping[str, Any] | str})
                chosen = _optimizer(config, own.pop("optimizer")) if "optimizer" in own else optimizer
                rules[name] = UpdateRule(chosen, replace(treatment, **own), 2 * info.l2 * decoupled)
    return rules


def _optimizer(config: Config, given: Mapping[str, Any] | str) -> Optimizer:
    options = {"class": given} if isinstance(given, str) else dict(given)
    if "class" not in options:
        raise UserError('An optimizer needs a class, as in {"class": "adam"}.')
    name = str(options.pop("class")).lower().removesuffix("optimizer")
    if name not in OPTIMIZERS:
        raise UserError(f"There is no optimizer {name!r}. {suggest(name, OPTIMIZERS)}")
    defaults = {
        "epsilon": config.get("optimizer_epsilon", float, _DEFAULT_EPSILON),
        "momentum": config.get("momentum", float, 0.0),
    }
    known = option_types(OPTIMIZERS[name])
    return from_options(OPTIMIZERS[name], {key: value for key, value in defaults.items() if key in known} | options)


def _from_flags(config: Config) -> dict[str, Any]:
    for flag in _FLAGS:
        if value := config.get(flag, bool | float):
            if config.get("behavior_version", int, 0) >= Change.NO_OPTIMIZER_FLAGS:
                mend = f'Write optimizer = {{"class": "{flag}"}}.'
                message = f"From behavior_version {Change.NO_OPTIMIZER_FLAGS.value} on, {flag} picks no optimizer."
                raise UserError(f"{message} {mend}", place=Place.setting(flag))
            return {"class": flag} | ({"decay": value} if flag == "rmsprop" and value is not True else {})
    return {"class": "sgd"}
