"""A compiler from RETURNN network dicts to TensorFlow graphs."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from returnn_tf.errors import UserError

if TYPE_CHECKING:
    from returnn_tf.api import Hypothesis, Model, load

__all__ = ["Hypothesis", "Model", "UserError", "load"]

# In a checkout, layers/, native_ops/ and tools/ lie beside this package. A wheel has them inside it.
_checkout = Path(__file__).resolve().parent.parent
if not (_checkout / "returnn_tf" / "layers").is_dir():
    __path__.append(str(_checkout))


def __getattr__(name: str) -> Any:
    """The API is imported when it is first used, so that commands which do not need it start fast."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("returnn_tf.api"), name)
