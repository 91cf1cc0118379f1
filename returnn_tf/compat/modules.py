"""Stand-ins for RETURNN's modules. A name is imported when it is first used, as some need TensorFlow."""

from __future__ import annotations

import functools
import importlib
import importlib.abc
import importlib.machinery
from types import ModuleType
from typing import Any

from returnn_tf.errors import UserError, suggest

_DIMS = {
    "Dim": "returnn_tf.compat.dims:Dim",
    "DimensionTag": "returnn_tf.compat.dims:Dim",
    "FeatureDim": "returnn_tf.compat.dims:FeatureDim",
    "SpatialDim": "returnn_tf.compat.dims:SpatialDim",
    "batch_dim": "returnn_tf.tensor:BATCH",
    "single_step_dim": "returnn_tf.tensor:SINGLE_STEP",
}
_DATA = {"Data": "returnn_tf.compat.data:DataView", "Tensor": "returnn_tf.compat.data:DataView"}
TF_HELPERS = {name: f"returnn_tf.compat.tf_helpers:{name}" for name in ("safe_exp", "safe_log", "where_bc")}

# Module -> name -> where we have it.
MODULES: dict[str, dict[str, str]] = {
    "returnn": {},
    "returnn.config": {
        "Config": "returnn_tf.config:Config",
        "get_global_config": "returnn_tf.compat:active_config",
    },
    "returnn.datasets": {},
    "returnn.datasets.map": {"MapDatasetBase": "returnn_tf.datasets:MapDatasetBase"},
    "returnn.datasets.util": {},
    "returnn.datasets.util.vocabulary": {"Vocabulary": "returnn_tf.datasets:Vocabulary"},
    "returnn.tensor": _DIMS | _DATA,
    "returnn.tf": {},
    "returnn.tf.util": {},
    "returnn.tf.util.basic": _DIMS | _DATA | TF_HELPERS,
    "returnn.tf.util.data": _DIMS | _DATA,
}
_OTHER_BACKENDS = ("returnn.frontend", "returnn.torch")


class StandInFinder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name in MODULES:
            return importlib.machinery.ModuleSpec(name, self, is_package=True)
        if name in _OTHER_BACKENDS:
            raise UserError(
                f"{name} belongs to RETURNN's PyTorch backend and get_model. Only `network` dicts run here."
            )
        if name.startswith("returnn."):
            raise ModuleNotFoundError(f"RETURNN's module {name} is not supported. {suggest(name, MODULES)}", name=name)
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(__all__=list(MODULES[module.__name__]), __getattr__=functools.partial(_find, module))


def _find(module: ModuleType, name: str) -> Any:
    names = MODULES[module.__name__]
    if name not in names:
        raise AttributeError(f"{module.__name__}.{name} is not supported. {suggest(name, names)}")
    home, attribute = names[name].split(":")
    return getattr(importlib.import_module(home), attribute)
