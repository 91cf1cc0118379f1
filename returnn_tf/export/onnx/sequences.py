"""The LSTM, as ONNX's own op."""

from __future__ import annotations

import numpy as np

from returnn_tf.export.onnx.arithmetic import reduce
from returnn_tf.export.onnx.elementwise import select
from returnn_tf.export.onnx.tensor import Named, joint_order
from returnn_tf.export.onnx.walk import Walk, control_rule
from returnn_tf.graph.node import Node, Wire
from returnn_tf.graph.primitives.arithmetic import Linear, Reduce
from returnn_tf.graph.primitives.layout import View
from returnn_tf.graph.primitives.sequences import Lstm, LstmStep
from returnn_tf.tensor import Dim

_ONNX_GATES = [1, 3, 2, 0]  # input, output, forget and cell input, by their places in our order


@control_rule(Lstm)
def _lstm(op: Lstm, node: Node, walk: Walk) -> list[Named]:
    builder, (h, c, valid) = walk.builder, map(walk.__getitem__, node.inputs[2:])
    cell = _Cell(walk, node, op.gates, op.hidden, [h, c, valid], op.time)
    real = valid.expanded((*cell.rows, op.time), *cell.operands).cast("int32")
    lengths = reduce(Reduce("sum", (op.time,)), builder, real)  # only padding is not valid, and that is at the end
    frames = cell.x.expanded((op.time, *cell.rows, cell.inputs), *cell.operands).at_least_one(op.time)
    y, _, last_c = cell.run(
        frames.grouped((op.time,), cell.rows, (cell.inputs,)), lengths.grouped(cell.rows), op.reverse
    )
    y = builder.op("Slice", builder.op("Squeeze", y, [1]), [0], [real.size(op.time)], [0], [1])
    stacked = c.ungrouped(y, ((op.time,), cell.rows, (op.hidden,)), real)
    return [stacked, select(lengths.cast("bool"), cell.state(last_c), c)]  # an empty sequence would get zeros


@control_rule(LstmStep)
def _lstm_step(op: LstmStep, node: Node, walk: Walk) -> list[Named]:
    cell = _Cell(walk, node, op.gates, op.hidden, [walk[wire] for wire in node.inputs[2:]], None)
    frame = cell.x.expanded((*cell.rows, cell.inputs), *cell.operands).grouped((), cell.rows, (cell.inputs,))
    return [cell.state(tensor) for tensor in cell.run(frame, "", reverse=False)[1:]]


class _Cell:
    """ONNX's op does the input projection too. It gets that of the layer if there is one, and else the identity."""

    def __init__(self, walk: Walk, node: Node, gates: Dim, hidden: Dim, others: list[Named], time: Dim | None) -> None:
        self.builder, self.gates, self.hidden = walk.builder, gates, hidden
        self.h, self.c = others[:2]
        self.x, self.inputs, self.weights, self.bias = self._projection(walk, node.inputs[0])
        self.recurrent = walk[node.inputs[1]].laid_out((gates, hidden))
        self.operands = [walk[node.inputs[0]], *others]
        self.rows = tuple(dim for dim in joint_order(self.operands) if dim not in (time, gates, hidden))
        # The features of x may be an axis that the other operands have in another role.
        self.x, self.inputs = self.x.renamed(self.inputs, self.inputs.copy("inputs")), self.inputs.copy("inputs")

    def _projection(self, walk: Walk, terms: Wire) -> tuple[Named, Dim, str, str | None]:
        source = terms.node
        while isinstance(source.op, View):
            source = source.inputs[0].node
        if isinstance(op := source.op, Linear) and op.out == self.gates:
            x, weights, *rest = (walk[wire] for wire in source.inputs)
            return x, op.dim, weights.laid_out((op.out, op.dim)), rest[0].tensor if op.biased else None
        return walk[terms], self.gates, self.builder.constant(np.eye(int(self.gates), dtype=terms.data.dtype)), None

    def run(self, frames: str, lengths: str, reverse: bool) -> list[str]:
        builder, size = self.builder, int(self.hidden)
        order = np.arange(4 * size).reshape(4, size)[_ONNX_GATES].reshape(1, -1)
        weights, recurrent = (builder.op("Gather", x, order, axis=0) for x in (self.weights, self.recurrent))
        bias = ""
        if self.bias is not None:
            bias = builder.op("Gather", self.bias, order, axis=0)
            bias = builder.op("Concat", bias, np.zeros(order.shape, self.x.dtype), axis=1)
        layout = (*self.rows, self.hidden)
        h, c = (x.expanded(layout, *self.operands).grouped((), self.rows, (self.hidden,)) for x in (self.h, self.c))
        direction = "reverse" if reverse else "forward"
        return builder.ops(
            "LSTM", 3, frames, weights, recurrent, bias, lengths, h, c, hidden_size=size, direction=direction
        )

    def state(self, tensor: str) -> Named:
        return self.c.ungrouped(tensor, ((), self.rows, (self.hidden,)), *self.operands)
