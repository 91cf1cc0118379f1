"""Stand-ins for RETURNN's modules. A name is imported when it is first used."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

from returnn_tf.errors import UserError, suggest


def _from(home: str, names: str = "", **renamed: str) -> dict[str, str]:
    """Rows for the table: RETURNN's name -> "MODULE:NAME" within returnn_tf."""
    return {theirs: f"{home}:{ours}" for theirs, ours in ({name: name for name in names.split()} | renamed).items()}


_DATA = (
    _from("compat.dims", "Dim FeatureDim SpatialDim", DimensionTag="Dim")
    | _from("tensor", batch_dim="BATCH", single_step_dim="SINGLE_STEP")
    | _from("compat.data", Data="DataView", Tensor="DataView")
)
_VOCABULARY = _from("compat.vocabulary", "Vocabulary")
TF_UTIL = (
    _DATA
    | _from(
        "compat.tf_helpers",
        """check_input_dim compute_sampled_logits dot dropout expand_dims_unbroadcast expand_multiple_dims
        filter_ended_scores flatten_with_seq_len_mask get_shape get_shape_dim get_shared_vocab identity log_sigmoid
        matrix_triangular move_axis nd_indices safe_exp safe_log sequence_mask sequence_mask_time_major swapaxes
        tile_transposed to_int32_64 where_bc""",
    )
    | _from("compat.layer_classes", "OutputWithActivation")
    | _from("compat.op_compiler", "OpCodeCompiler")
    | _from("compat.transducer", "get_rnnt_linear_aligned_output")
    | _from("compat.variables", "get_initializer")
    | _from("compat.warping", "create_random_warp_flow_2d dense_image_warp")
)
_LAYERS = _from("compat.search", "SelectSearchSourcesLayer") | _from(
    "compat.layer_classes",
    """CopyLayer LayerBase Loss _ConcatInputLayer auto_register_layer_classes get_concat_sources_data_template
    register_layer_class""",
)

MODULES: dict[str, dict[str, str]] = {
    "returnn.config": _from("config", "Config")
    | _from("compat", get_global_config="active_config", set_global_config="activate"),
    "returnn.datasets": _from("datasets.returnn_interface", "init_dataset"),
    "returnn.datasets.hdf": _from("datasets.returnn_interface", "SimpleHDFWriter"),
    "returnn.datasets.generating": _VOCABULARY,
    "returnn.datasets.lm": _from("compat.vocabulary", "Lexicon"),
    "returnn.datasets.map": _from("datasets", "MapDatasetBase"),
    "returnn.datasets.util.vocabulary": _VOCABULARY,
    "returnn.extern.HawkAaronWarpTransducer": _from("compat.transducer", "rnnt_loss"),
    "returnn.log": _from("compat.logs", "log"),
    "returnn.pretrain": _from("compat.utilities", "WrapEpochValue"),
    "returnn.tensor": _DATA,
    "returnn.tf.compat": _from("compat.tf1", "tf", v1="tf.compat.v1", v2="tf.compat.v2"),
    "returnn.tf.horovod": _from("cluster.horovod", get_ctx="HorovodContext"),
    "returnn.tf.layers.base": _LAYERS,
    "returnn.tf.layers.basic": _LAYERS,
    "returnn.tf.util.basic": TF_UTIL,
    "returnn.tf.util.data": _DATA,
    "returnn.util.file_cache": _from("compat.file_cache", "CachedFile"),
    "returnn.util.basic": (
        _from("compat.utilities", "PY3 cf cleanup_env_var_path load_txt_vector", py2_utf8_str_to_unicode="as_text")
        | _from("compat.numbers_dict", "NumbersDict")
        | _from("compat.importing", "generic_import_module")
    ),
}
# From before RETURNN was a package. For a while they were also "returnn.NAME".
_FLAT = {
    "Config": "returnn.config",
    "GeneratingDataset": "returnn.datasets.generating",
    "LmDataset": "returnn.datasets.lm",
    "Pretrain": "returnn.pretrain",
    "TFCompat": "returnn.tf.compat",
    "TFHorovod": "returnn.tf.horovod",
    "TFNetworkLayer": "returnn.tf.layers.basic",
    "TFUtil": "returnn.tf.util.basic",
    "Util": "returnn.util.basic",
    "extern.HawkAaronWarpTransducer": "returnn.extern.HawkAaronWarpTransducer",
}
MODULES |= {prefix + flat: MODULES[name] for flat, name in _FLAT.items() for prefix in ("", "returnn.")}
MODULES = {name.rsplit(".", depth)[0]: {} for name in MODULES for depth in range(1, 4)} | MODULES
ROOTS = frozenset(name for name in MODULES if "." not in name)

_OTHER_BACKEND = "belongs to RETURNN's PyTorch backend and get_model. Only `network` dicts run here."
_REFUSED = {
    "returnn.frontend": _OTHER_BACKEND,
    "returnn.torch": _OTHER_BACKEND,
    "returnn.import_": "downloads code, which is not supported. Clone that code, and put its folder on sys.path.",
}


@functools.cache
def stand_in(name: str) -> ModuleType:
    for refused, reason in _REFUSED.items():
        if f"{name}.".startswith(f"{refused}."):
            raise UserError(f"{refused} {reason}")
    if name not in MODULES:
        raise ModuleNotFoundError(f"RETURNN's module {name} is not supported. {suggest(name, MODULES)}", name=name)
    module = ModuleType(name)
    vars(module).update(
        __all__=[key for key in MODULES[name] if not key.startswith("_")], __getattr__=functools.partial(_find, name)
    )
    return module


def require(module: ModuleType, names: Iterable[str]) -> None:
    """Python's own message for `from MODULE import NAME` would hide ours."""
    try:
        for name in set(names) - {"*"}:
            getattr(module, name)
    except AttributeError as error:
        raise ImportError(str(error)) from None


def _find(module: str, name: str) -> Any:
    if (inner := f"{module}.{name}") in MODULES or inner in _REFUSED:
        return stand_in(inner)
    if name not in MODULES[module]:
        raise AttributeError(f"{module}.{name} is not supported. {suggest(name, MODULES[module])}")
    home, path = MODULES[module][name].split(":")
    return functools.reduce(getattr, path.split("."), importlib.import_module(f"returnn_tf.{home}"))
