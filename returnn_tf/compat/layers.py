"""What eval code sees: `self`, `self.network`, `source` and the helper functions."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from returnn_tf.compat.data import DataView
from returnn_tf.compat.importing import config_builtins
from returnn_tf.compat.modules import TF_UTIL, stand_in
from returnn_tf.compat.tf1 import tf

CODE_NAMES = ("tf", "tf_compat", "np", "numpy", *TF_UTIL)


def code_scope() -> dict[str, Any]:
    """The names that an eval string may use without importing them."""
    scope = {"tf": tf, "tf_compat": stand_in("TFCompat"), "np": np, "numpy": np, "__builtins__": config_builtins()}
    return scope | {name: getattr(stand_in("TFUtil"), name) for name in TF_UTIL}


@dataclass(frozen=True)
class NetworkView:
    _config: Any
    train_flag: bool
    search_flag: bool
    eval_flag: bool
    global_train_step: Any

    def get_config(self) -> Any:
        return self._config

    def cond_on_train(self, fn_train: Callable[[], Any], fn_eval: Callable[[], Any]) -> Any:
        return fn_train() if self.train_flag else fn_eval()


@dataclass(frozen=True)
class LayerView:
    name: str
    network: NetworkView
    output: DataView | None = None
    sources: Sequence[LayerView] = ()
    params: Mapping[str, Any] = field(default_factory=dict)

    def source_reader(self, sources: Sequence[DataView]) -> Callable[..., Any]:
        def source(i: int, auto_convert: bool = True, enforce_batch_major: bool = False, as_data: bool = False) -> Any:
            view = sources[i]
            if auto_convert and self.output is not None:
                view = view.copy_compatible_to(self.output)
            if enforce_batch_major:
                view = view.copy_as_batch_major()
            return view if as_data else view.placeholder

        return source
