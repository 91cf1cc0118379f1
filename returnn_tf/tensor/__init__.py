"""Types of tensors: named axes, and the templates made of them. Nothing here holds a tensor."""

from returnn_tf.tensor.axes import Axes, Axis, find_axes, find_axis
from returnn_tf.tensor.data import Data
from returnn_tf.tensor.dim import BATCH, SINGLE_STEP, Dim

__all__ = ["BATCH", "SINGLE_STEP", "Axes", "Axis", "Data", "Dim", "find_axes", "find_axis"]
