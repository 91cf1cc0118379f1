"""Telling real positions from padding."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterable

from returnn_tf.graph.node import Primitive
from returnn_tf.graph.primitives.arithmetic import Elementwise, Select
from returnn_tf.graph.primitives.layout import Rename, Split, View
from returnn_tf.graph.value import Value, bind, constant
from returnn_tf.tensor import BATCH, Dim


def all_of(conditions: Iterable[Value | None]) -> Value | None:
    present = list(dict.fromkeys(condition for condition in conditions if condition is not None))
    return functools.reduce(functools.partial(bind, Elementwise("logical_and")), present) if present else None


def valid(x: Value, dims: Iterable[Dim] | None = None) -> Value | None:
    """Where x is real, as far as `dims` tell. None means everywhere.

    Without `dims`, all that is known counts, so long as it gives x no further axis.
    """
    if dims is not None:
        dims = list(dims)
        return all_of([*(x.extents[dim].valid for dim in dims if dim.dynamic), *(x.live if BATCH in dims else ())])
    conditions = [*(extent.valid for extent in x.extents.values()), *x.live]
    return all_of(c for c in conditions if c is not None and set(c.data.axes) <= set(x.dims))


def mask(x: Value, fill: float, dims: Iterable[Dim] | None = None) -> Value:
    """Puts `fill` in the padding of `dims` (by default: in all padding), and stops any gradient there."""
    return keep(x, valid(x, dims), fill)


def keep(x: Value, condition: Value | None, fill: float) -> Value:
    if condition is None or is_filled(x, condition, fill):
        return x
    return bind(Select(), condition, x, constant(fill, dtype=x.dtype))


def is_filled(x: Value, condition: Value, fill: float) -> bool:
    """Whether the graph shows that x already holds `fill` wherever the condition fails."""
    node = x.wire.node
    while _keeps_axes(node.op, condition.dims):
        node = node.inputs[0].node
    return (
        isinstance(node.op, Select)
        and node.inputs[0] == condition.wire
        and node.inputs[2].node.op == constant(fill, dtype=x.dtype).wire.node.op
    )


def _keeps_axes(op: Primitive, dims: Collection[Dim]) -> bool:
    """Whether the op changes no element, and leaves those axes as they are."""
    if isinstance(op, Rename):
        return not any(dim in dims for pair in op.names for dim in pair)
    return isinstance(op, View) or (isinstance(op, Split) and op.dim not in dims)
