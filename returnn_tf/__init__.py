"""A compiler from RETURNN network dicts to TensorFlow graphs."""

from pathlib import Path

# In a checkout, layers/ and native_ops/ lie beside this package. A wheel has them inside it.
_checkout = Path(__file__).resolve().parent.parent
if not (_checkout / "returnn_tf" / "layers").is_dir():
    __path__.append(str(_checkout))
