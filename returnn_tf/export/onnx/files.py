"""Writes ONNX files, and runs them in ONNX Runtime. One function is a file, and several are a folder of files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import onnx
import onnxruntime

from returnn_tf.errors import UserError
from returnn_tf.export.onnx import arithmetic, code, elementwise, layout, loops, sequences  # noqa: F401 (their rules)
from returnn_tf.export.onnx.builder import OPSET, Builder, value_info
from returnn_tf.export.onnx.tensor import Named
from returnn_tf.export.onnx.walk import Walk
from returnn_tf.export.portable.function import Arrays, Call, Function, axis_names, input_name
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.primitives.sources import Parameter, Stream

_IR_VERSION = 8  # the oldest that has the opset
_MAX_BYTES = 2**31 - 2**24  # of a protobuf message, less room for the nodes
_FATAL_ONLY = 4


def write(path: Path, functions: Mapping[str, Function], values: Arrays) -> None:
    for name, file in _files(path, functions).items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(_model(name, functions[name], values).SerializeToString())


def read(path: Path, functions: Mapping[str, Function]) -> dict[str, Call]:
    return {name: _session(file, functions[name]) for name, file in _files(path, functions).items()}


def _files(path: Path, functions: Mapping[str, Function]) -> dict[str, Path]:
    return {name: path if len(functions) == 1 else path / f"{name}.onnx" for name in functions}


def _model(name: str, function: Function, values: Arrays) -> onnx.ModelProto:
    if sum(values[key].nbytes for key in function.parameters) > _MAX_BYTES:
        raise UserError("The weights exceed 2 GB, which is the limit of one ONNX file. Use --format savedmodel.")
    builder = Builder()
    walk = Walk(builder, function)
    for node in function.nodes:
        if isinstance(op := node.op, (Stream, Given, Parameter)):
            # The colon keeps a parameter's name apart from those of inputs and outputs.
            tensor = builder.constant(values[op.name], f"{op.name}:0") if isinstance(op, Parameter) else input_name(op)
            walk.done[node] = [Named(builder, tensor, op.data.dims, op.data.dtype)]
    results = walk.compute(list(function.outputs.values()))
    for (key, wire), x in zip(function.outputs.items(), results, strict=True):
        builder.expose(x.laid_out(wire.data.dims), key)
    inputs = [value_info(key, op.data.dtype, axis_names(op.data, key)) for key, op in function.inputs.items()]
    outputs = [value_info(key, x.data.dtype, axis_names(x.data, key)) for key, x in function.outputs.items()]
    opsets = [onnx.helper.make_opsetid("", OPSET)]
    graph = builder.finish(name, inputs, outputs)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="returnn-tf")


def _session(file: Path, function: Function) -> Call:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with _explained_failures(function):
        session = onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])

    def call(inputs: Arrays) -> Arrays:
        with _explained_failures(function):
            outputs = session.run(list(function.outputs), {key: inputs[key] for key in function.inputs})
        return dict(zip(function.outputs, outputs, strict=True))

    return call


@contextmanager
def _explained_failures(function: Function) -> Iterator[None]:
    """ONNX Runtime's errors have no common class. They name a node, whose name starts with its layer's."""
    try:
        yield
    except Exception as error:
        named = (
            owner for owner in function.owners.values() if re.search(rf"['( ]{re.escape(owner.path)}#", str(error))
        )
        place = next((owner.place for owner in named), None)
        cause = " ".join(str(error).split())
        raise UserError(f"ONNX Runtime cannot run this: {cause:.400}\nUse --format savedmodel.", place=place) from None
