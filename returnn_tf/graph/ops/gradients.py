"""Taking gradients, and changing them on their way back."""

from __future__ import annotations

from returnn_tf.errors import UserError
from returnn_tf.graph.node import ancestors, apply
from returnn_tf.graph.ops.masking import mask
from returnn_tf.graph.ops.reductions import reduce
from returnn_tf.graph.primitives.backward import Backward
from returnn_tf.graph.primitives.closures import Gradient, enclose
from returnn_tf.graph.value import Value, bind


def change_gradient(x: Value, change: Backward) -> Value:
    """Whatever the change makes of the padding's gradient goes no further."""
    _require_floats(x)
    return bind(change, mask(x, 0))


def gradient(y: Value, x: Value) -> Value:
    """Of the sum of y's real elements."""
    _require_floats(y)
    _require_floats(x)
    total = reduce(y, "sum", y.dims).wire
    dependent = {x.wire.node}
    for node in ancestors([total], lambda node: node is not x.wire.node):
        if any(wire.node in dependent for wire in node.inputs):
            dependent.add(node)
    if total.node not in dependent:
        raise UserError("y is not computed from x, so it has no gradient with respect to it.")
    results, operands = enclose([total], x.wire, lambda node: node in dependent or bool(node.loops - total.node.loops))
    return Value(apply(Gradient(results, len(operands)), *operands), x.extents, x.beam, x.live)


def _require_floats(x: Value) -> None:
    if not x.data.is_float:
        raise UserError(f"Only floats have gradients, but this is {x.data}.")
