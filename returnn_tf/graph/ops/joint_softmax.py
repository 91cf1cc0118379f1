"""One softmax over the positions of several axes, as if they were joined."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from returnn_tf.graph.ops.elementwise import NO_WEIGHT, elementwise, maximum, stop_gradient
from returnn_tf.graph.ops.masking import all_of, keep, valid
from returnn_tf.graph.ops.reductions import reduce
from returnn_tf.graph.value import Value, constant
from returnn_tf.tensor import Dim


def joint_softmax(parts: Sequence[tuple[Value, Dim, Value | None]]) -> list[Value]:
    """Each part is (energies, their axis, where they count). Returns the weights of each."""
    allowed = [all_of([valid(x, [dim]), among]) for x, dim, among in parts]
    energies = [keep(x, mask, NO_WEIGHT) for (x, _, _), mask in zip(parts, allowed, strict=True)]
    dims = [dim for _, dim, _ in parts]
    tops = [reduce(stop_gradient(x), "max", [dim]) for x, dim in zip(energies, dims, strict=True)]
    top = functools.reduce(maximum, tops, constant(NO_WEIGHT))
    # Padding may lie above the top, which is that of the real positions.
    raised = [
        keep(elementwise("exp", -maximum(top - x, 0.0)), mask, 0) for x, mask in zip(energies, allowed, strict=True)
    ]
    total = sum(reduce(x, "sum", [dim]) for x, dim in zip(raised, dims, strict=True))
    return [x / maximum(total, 1.0) for x in raised]
