"""Calls the code of an eval layer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from returnn_tf.compat.importing import config_builtins
from returnn_tf.compat.layers import LayerView
from returnn_tf.compat.modules import TF_UTIL, stand_in
from returnn_tf.compat.tf1 import tf

CODE_NAMES = ("tf", "tf_compat", "np", "numpy", "source", "self", *TF_UTIL)


def call(code: str | Callable[..., Any], layer: LayerView, names: Mapping[str, Any]) -> Any:
    """Code from before `auto_convert` adds the missing axes itself, and gets a second try if they are there twice."""
    result = _call(code, layer, names, convert=True)
    too_wide = tf.is_tensor(result) and (result.shape.rank or 0) > layer.output.batch_ndim
    return _call(code, layer, names, convert=False) if too_wide else result


def _call(code: str | Callable[..., Any], layer: LayerView, names: Mapping[str, Any], *, convert: bool) -> Any:
    def source(i: int, auto_convert: bool = convert, enforce_batch_major: bool = False, as_data: bool = False) -> Any:
        view = layer.sources[i].output
        if auto_convert:
            view = view.copy_compatible_to(layer.output)
        if enforce_batch_major:
            view = view.copy_as_batch_major()
        return view if as_data else view.placeholder

    given = {**names, "source": source, "self": layer}
    if callable(code):
        return code(**given)
    scope = {"tf": tf, "tf_compat": stand_in("TFCompat"), "np": np, "numpy": np, "__builtins__": config_builtins()}
    return eval(code.strip(), scope | {name: getattr(stand_in("TFUtil"), name) for name in TF_UTIL} | given)
