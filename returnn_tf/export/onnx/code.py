"""Code from a config, which is TensorFlow's own, and so is left to tf2onnx."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import onnx

from returnn_tf.datasets.extras import import_extra
from returnn_tf.errors import UserError, blame
from returnn_tf.export.onnx.builder import OPSET, inner_nodes
from returnn_tf.export.onnx.tensor import Named
from returnn_tf.export.onnx.walk import Walk, control_rule
from returnn_tf.export.portable.config_code import as_tf_function, signature
from returnn_tf.graph.node import Node
from returnn_tf.graph.primitives.opaque import Opaque
from returnn_tf.startup import quiet_tensorflow


@control_rule(Opaque)
def _opaque(op: Opaque, node: Node, walk: Walk) -> Named:
    with blame(op.place):
        graph = _converted(node)
    operands = {
        spec.name: walk[wire].laid_out(wire.data.dims) for spec, wire in zip(signature(node), node.inputs, strict=True)
    }
    (result,) = walk.builder.include(graph, [operands[info.name] for info in graph.input])
    return Named(walk.builder, result, node.types[0].dims, node.types[0].dtype)


def _converted(node: Node) -> onnx.GraphProto:
    function = as_tf_function(node)
    function.get_concrete_function()  # mistakes in the code itself are reported as they are elsewhere
    mend = "Write the code with other ops, or use --format savedmodel."
    with _silence():
        tf2onnx = import_extra("tf2onnx", extra="onnx")
        try:
            model, _ = tf2onnx.convert.from_function(function, signature(node), opset=OPSET)
        except Exception as error:  # the converter has no errors of its own
            raise UserError(f"tf2onnx cannot convert this code: {' '.join(str(error).split()):.200}. {mend}") from None
    ops = {(inner.op_type, inner.domain) for outer in model.graph.node for inner in inner_nodes(outer)}
    if unknown := sorted(name for name, domain in ops if domain or not onnx.defs.has(name)):
        raise UserError(f"This code uses TensorFlow's {', '.join(unknown)}, for which ONNX has no op. {mend}")
    return model.graph


@contextmanager
def _silence() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with quiet_tensorflow():
            yield
    finally:
        logging.disable(before)
