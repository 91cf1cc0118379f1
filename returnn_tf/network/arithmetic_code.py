"""Strings of plain arithmetic, such as "0.5 * tf.tanh(source(0))", which become primitives.

Unlike other config code, they need no TensorFlow, and are masked, typed and moved like any layer.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from returnn_tf.graph import ops
from returnn_tf.graph.ops.elementwise import FUNCTIONS
from returnn_tf.graph.primitives.arithmetic import COMPARISONS
from returnn_tf.graph.value import Value, constant

_BINARY = (
    "maximum",
    "minimum",
    "pow",
    "add",
    "subtract",
    "multiply",
    "squared_difference",
    "logical_and",
    "logical_or",
)
_TYPES = ("float32", "int32", "int64", "bool")
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.USub)


def _value(x: Value | float) -> Value:
    return x if isinstance(x, Value) else constant(x)


# Name -> (number of arguments, function).
_TF: dict[str, tuple[int, Callable[..., Value]]] = {
    **{name: (1, functools.partial(ops.elementwise, name)) for name in FUNCTIONS},
    **{name: (2, functools.partial(ops.elementwise, name)) for name in (*_BINARY, *COMPARISONS)},
    "cast": (2, lambda x, dtype: ops.cast(_value(x), dtype)),
    "to_float": (1, lambda x: ops.cast(_value(x), "float32")),
    "to_int32": (1, lambda x: ops.cast(_value(x), "int32")),
    "identity": (1, _value),
}
_HELPERS: dict[str, tuple[int, Callable[..., Value]]] = {
    "safe_log": (1, lambda x: ops.safe_log(_value(x))),
    "where_bc": (3, ops.where),
}


def is_arithmetic(tree: ast.expr, names: Mapping[str, Any]) -> bool:
    """`names` are the expression's own variables."""

    def check(node: ast.expr) -> bool:
        if isinstance(node, ast.Constant):
            return isinstance(node.value, (int, float)) or node.value in _TYPES
        if isinstance(node, ast.Name):
            return isinstance(names.get(node.id), (int, float, Value))
        if isinstance(node, ast.BinOp):
            return isinstance(node.op, _OPERATORS) and check(node.left) and check(node.right)
        if isinstance(node, ast.UnaryOp):
            return isinstance(node.op, _OPERATORS) and check(node.operand)
        if isinstance(node, ast.Attribute):
            return _tf_name(node) in _TYPES
        if not isinstance(node, ast.Call) or node.keywords:
            return False
        name = ast.unparse(node.func)
        if name == "source":
            return (
                len(node.args) == 1 and isinstance(node.args[0], ast.Constant) and isinstance(node.args[0].value, int)
            )
        arity, _ = _TF.get(_tf_name(node.func)) or (name not in names and _HELPERS.get(name)) or (None, None)
        return len(node.args) == arity and all(map(check, node.args))

    return check(tree)


def evaluate(tree: ast.expr, sources: Sequence[Value], names: Mapping[str, Any]) -> Value:
    tf = SimpleNamespace(
        **{name: function for name, (_, function) in _TF.items()}, **dict(zip(_TYPES, _TYPES, strict=True))
    )
    tf.math = tf.nn = tf
    scope = {name: function for name, (_, function) in _HELPERS.items()} | {"tf": tf, "source": sources.__getitem__}
    return _value(eval(compile(ast.Expression(tree), "<eval>", "eval"), {**scope, **names}))


def _tf_name(node: ast.expr) -> str:
    module, _, name = ast.unparse(node).rpartition(".")
    return name if module in ("tf", "tf.math", "tf.nn") else ""
