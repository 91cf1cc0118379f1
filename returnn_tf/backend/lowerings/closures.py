"""Lowerings of the primitives that hold a part of the graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import tensorflow as tf

from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, Walk, control_lowering
from returnn_tf.graph.node import Node, Wire, ancestors
from returnn_tf.graph.passes import optimize
from returnn_tf.graph.primitives.closures import Cond, Gradient, Operand


def _run(result: Wire, environment: Environment, operands: Sequence[Named]) -> Named:
    (result,) = optimize([result])
    walk = Walk(environment)
    for node in ancestors([result]):
        if isinstance(node.op, Operand):
            walk.done[node] = [operands[node.op.position]]
    return walk.compute([result])[0]


@control_lowering(Cond)
def _cond(op: Cond, node: Node, walk: Walk) -> Named:
    operands, dims = [walk[wire] for wire in node.inputs], node.types[0].dims
    a, b = op.results_for([wire.data for wire in node.inputs])

    def branch(result: Wire) -> tf.Tensor:
        return _run(result, walk.environment, operands).expanded(dims, *operands).tensor

    return Named(tf.cond(operands[0].tensor, lambda: branch(a), lambda: branch(b)), dims)


@control_lowering(Gradient)
def _gradient(op: Gradient, node: Node, walk: Walk) -> Named:
    x, *others = (walk[wire] for wire in node.inputs)
    x = Named(tf.identity(x.tensor), x.dims)
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(x.tensor)
        # Training differentiates the result again, which the native ops do not allow.
        y = _run(op.results[0], replace(walk.environment, native_ops=frozenset()), [x, *others])
    return Named(tf.convert_to_tensor(tape.gradient(y.tensor, x.tensor, unconnected_gradients="zero")), x.dims)
