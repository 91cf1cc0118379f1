"""Spares a decoder's step a copy of the encoder for each hypothesis, if those of a segment are neighbouring rows.

The rows are split into segments and a beam axis, as in our own search. Attention then is one matrix product.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from returnn_tf.graph.node import Node, Wire, ancestors, apply, rewrite
from returnn_tf.graph.primitives.closures import Closure
from returnn_tf.graph.primitives.layout import Broadcast, Gather, Merge, Split, View
from returnn_tf.graph.primitives.loops import Loop
from returnn_tf.graph.primitives.opaque import Opaque
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.stepwise import SEGMENT, Function
from returnn_tf.tensor import BATCH, Data, Dim

SEGMENT_COUNT, ROWS_PER_SEGMENT = "base_size_batch", "rows_per_segment"  # scalars that must be given as well
_ROWS = (BATCH, Dim.keyed("the hypotheses of a segment", "hypotheses", kind="beam"))


def sharing_the_encoder(function: Function, encoded: Collection[str]) -> Function:
    """It stays as it is if it copies no whole sequence, or holds parts that cannot take an axis of unknown size."""
    nodes = ancestors(function.values())
    copies = [node.types[0] for node in nodes if node.op == Gather(SEGMENT)]
    if not any(data.time for data in copies) or any(isinstance(node.op, (Loop, Closure, Opaque)) for node in nodes):
        return function
    sizes = [apply(Given(Data((), "int32"), name)) for name in (SEGMENT_COUNT, ROWS_PER_SEGMENT)]

    def rule(_: Node, node: Node) -> Sequence[Wire]:
        if node.op == Gather(SEGMENT):
            return node.inputs[0].node.inputs  # from before its batch was renamed
        if isinstance(node.op, Given) and node.op.name not in encoded and BATCH in node.op.data.dims:
            return [apply(Split(BATCH, _ROWS), Wire(node), *sizes)]
        return node.outputs

    def merged(wire: Wire, like: Wire) -> Wire:
        return apply(View(like.data), apply(Merge(_ROWS, BATCH), apply(Broadcast(_ROWS), wire, *sizes)))

    results = list(function.values())
    return dict(zip(function, map(merged, rewrite(results, rule), results), strict=True))
