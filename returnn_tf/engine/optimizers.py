"""The optimizer and the treatment of gradients, as a config asks for them. `backend.updates` applies them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame, suggest
from returnn_tf.options import from_options


@dataclass(frozen=True, kw_only=True)
class GradientDescent:
    pass


@dataclass(frozen=True, kw_only=True)
class Adam:
    epsilon: float
    beta1: float = 0.9
    beta2: float = 0.999


OPTIMIZERS = {"gradientdescent": GradientDescent, "sgd": GradientDescent, "adam": Adam}


@dataclass(frozen=True)
class UpdateRule:
    optimizer: GradientDescent | Adam
    clip_global_norm: float


def update_rule(config: Config) -> UpdateRule:
    given = config.get("optimizer", Mapping[str, Any] | str) or ("adam" if config.get("adam", bool) else "sgd")
    options = {"class": given} if isinstance(given, str) else dict(given)
    with blame(Place.setting("optimizer")):
        name = str(options.pop("class", "")).lower().removesuffix("optimizer")
        if name not in OPTIMIZERS:
            raise UserError(f"There is no optimizer {name!r}. {suggest(name, OPTIMIZERS)}")
        if name == "adam":
            options.setdefault("epsilon", config.get("optimizer_epsilon", float, 1e-16))
        optimizer: Any = from_options(OPTIMIZERS[name], options)
    return UpdateRule(optimizer, config.get("gradient_clip_global_norm", float, 0.0))
