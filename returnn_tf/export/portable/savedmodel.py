"""The format SavedModel: a signature for each function, in stock ops."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import tensorflow as tf

from returnn_tf.errors import UserError
from returnn_tf.export.portable.config_code import calls_python
from returnn_tf.export.portable.function import Arrays, Call, Function
from returnn_tf.export.portable.tracing import caller, traced, variables_for
from returnn_tf.graph.primitives.opaque import Opaque


def write(path: Path, functions: Mapping[str, Function], values: Arrays) -> None:
    for node in (node for function in functions.values() for node in function.nodes):
        if isinstance(node.op, Opaque) and calls_python(node):
            message = "This code calls Python while it runs, which no export can hold. Write it in TensorFlow's ops."
            raise UserError(message, place=node.op.place)
    module, variables = tf.Module(), variables_for(functions.values(), values)
    module.parameters = list(variables.values())
    signatures = {_key(name, functions): traced(function, variables) for name, function in functions.items()}
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    try:
        tf.saved_model.save(module, str(path), signatures, options)
    except tf.errors.OpError as error:
        raise OSError(error.message) from None


def read(path: Path, functions: Mapping[str, Function]) -> dict[str, Call]:
    try:
        signatures = tf.saved_model.load(str(path)).signatures
    except (tf.errors.OpError, FileNotFoundError) as error:
        raise OSError(f"TensorFlow cannot load it from there: {' '.join(str(error).split()):.200}") from None
    return {name: caller(function, signatures[_key(name, functions)]) for name, function in functions.items()}


def _key(name: str, functions: Mapping[str, Function]) -> str:
    return "serving_default" if len(functions) == 1 else name
