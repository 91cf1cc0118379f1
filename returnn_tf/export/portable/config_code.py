"""Looks into code from a config, by tracing it alone."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.backend.randomness import seeded_draws
from returnn_tf.graph.node import Node, Wire, apply
from returnn_tf.graph.primitives.layout import View
from returnn_tf.graph.primitives.opaque import Opaque
from returnn_tf.graph.primitives.sources import Stream

_PYTHON_OPS = frozenset({"PyFunc", "PyFuncStateless", "EagerPyFunc"})
_ELEMENTWISE_OPS = frozenset(
    """
    Identity IdentityN EnsureShape StopGradient Cast ZerosLike OnesLike SelectV2 ClipByValue Add AddV2 AddN
    Sub Mul Div RealDiv DivNoNan FloorDiv FloorMod Pow Maximum Minimum SquaredDifference Neg Abs Sign Square Sqrt
    Rsqrt Reciprocal Exp Expm1 Log Log1p Floor Ceil Round Sin Cos Tanh Sigmoid Erf Erfc Relu Relu6 LeakyRelu
    Elu Selu Softplus Softsign Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr
    LogicalNot IsNan IsInf IsFinite
    """.split()  # noqa: SIM905
)
_LAST_AXIS_OPS = frozenset({"Softmax", "LogSoftmax"})
_REDUCTIONS = frozenset({"Sum", "Mean", "Max", "Min", "Prod"})


def signature(node: Node) -> list[tf.TensorSpec]:
    shapes = [[dim.size for dim in wire.data.dims] for wire in node.inputs]
    return [tf.TensorSpec(shapes[i], wire.data.dtype, f"operand_{i}") for i, wire in enumerate(node.inputs)]


def as_tf_function(node: Node) -> tf.types.experimental.GenericFunction:
    """From the node's operands to its result, all in the order of their templates."""
    sources = [Stream(wire.data, str(i)) for i, wire in enumerate(node.inputs)]
    alone = Wire(node.with_inputs(map(apply, sources)))

    def run(*tensors: tf.Tensor) -> tf.Tensor:
        with seeded_draws(tf.constant(0, tf.int64)):
            return lower({0: alone}, Environment(lambda op: tensors[sources.index(op)]))[0]  # type: ignore[arg-type]

    return tf.function(run, input_signature=signature(node), autograph=False)


def calls_python(node: Node) -> bool:
    graph = as_tf_function(node).get_concrete_function().graph.as_graph_def()
    nodes = [*graph.node, *(inner for function in graph.library.function for inner in function.node_def)]
    return any(inner.op in _PYTHON_OPS for inner in nodes)


def works_frame_by_frame(node: Node) -> bool:
    """Whether the code's ops show that it mixes nothing along a dynamic axis, and reads neither sizes nor lengths."""
    assert isinstance(node.op, Opaque)
    dims, arguments = node.types[0].dims, len(node.op.arguments)
    # Code that has left a loop gets its arguments in the order of its result.
    node = node.with_inputs(apply(View(x.data.with_dims(d for d in dims if d in x.data.dims)), x) for x in node.inputs)
    graph = as_tf_function(node).get_concrete_function().graph
    fixed_tail = next((i for i, dim in enumerate(reversed(dims)) if dim.dynamic), len(dims))
    # Arguments of another layout could be matched up wrongly by position.
    fitting = [wire.data.dims == dims[len(dims) - len(wire.data.dims) :] for wire in node.inputs[:arguments]]
    readable = {tensor.op for tensor, fits in zip(graph.inputs, fitting, strict=False) if fits}
    seen, waiting = set(), [graph.outputs[0].op]
    while waiting:
        if (op := waiting.pop()) not in seen and op not in readable:
            seen.add(op)
            if (operands := _operands_within_frame(op, fixed_tail)) is None:
                return False
            waiting += [tensor.op for tensor in operands]
    return True


def _operands_within_frame(op: tf.Operation, fixed_tail: int) -> Sequence[tf.Tensor] | None:
    """None unless the op keeps to the last axes, of which `fixed_tail` are static."""
    if op.type == "Const":
        return [] if op.outputs[0].shape.rank <= fixed_tail else None
    if op.type in _ELEMENTWISE_OPS or (op.type in _LAST_AXIS_OPS and fixed_tail):
        return list(op.inputs)
    if op.type in _REDUCTIONS and op.get_attr("keep_dims"):
        axes, rank = tf.get_static_value(op.inputs[1]), op.inputs[0].shape.rank
        if axes is not None and rank and (axes % rank >= rank - fixed_tail).all():
            return [op.inputs[0]]
    return None
