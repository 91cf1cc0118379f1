"""Elementwise functions, by their names in TensorFlow, in ONNX's ops."""

from __future__ import annotations

import math
from collections.abc import Callable

from returnn_tf.export.onnx.builder import Builder
from returnn_tf.export.onnx.tensor import Named, joint_order
from returnn_tf.export.onnx.walk import Unsupported, rule
from returnn_tf.graph.primitives.arithmetic import Cast, Elementwise, Select

_SAME_NAME = "abs acos add asin atan atanh ceil cos cosh elu equal erf exp floor greater less log pow reciprocal relu"
_SAME_NAME += " round selu sigmoid sign sin sinh softplus softsign sqrt tan tanh"
_OPS = {name: name.capitalize() for name in _SAME_NAME.split()} | {
    "subtract": "Sub",
    "multiply": "Mul",
    "truediv": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
    "logical_and": "And",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "logical_not": "Not",
    "is_nan": "IsNaN",
    "is_inf": "IsInf",
    "stop_gradient": "Identity",
}


def _floor_division(b: Builder, like: Named, x: str, y: str) -> str:
    if "float" in like.dtype:
        return b.op("Floor", b.op("Div", x, y))
    return b.op("Div", b.op("Sub", x, b.op("Mod", x, y)), y)  # Div rounds towards 0, and Mod has the sign of y


def _floor_remainder(b: Builder, like: Named, x: str, y: str) -> str:
    if "float" not in like.dtype:
        return b.op("Mod", x, y)
    rest = b.op("Mod", x, y, fmod=1)  # which has the sign of x
    return b.op("Where", b.op("Less", b.op("Mul", rest, y), like.number(0)), b.op("Add", rest, y), rest)


def _gelu(b: Builder, like: Named, x: str) -> str:
    """In the order that runtimes know and fuse."""
    twice_share = b.op("Add", b.op("Erf", b.op("Div", x, like.number(math.sqrt(2)))), like.number(1))
    return b.op("Mul", b.op("Mul", x, twice_share), like.number(0.5))


# Each gets the builder, an operand that tells the type, and the tensors.
_COMPOSED: dict[str, Callable[..., str]] = {
    "floordiv": _floor_division,
    "floormod": _floor_remainder,
    "gelu": _gelu,
    "not_equal": lambda b, _, x, y: b.op("Not", b.op("Equal", x, y)),
    "square": lambda b, _, x: b.op("Mul", x, x),
    "squared_difference": lambda b, _, x, y: b.op("Mul", b.op("Sub", x, y), b.op("Sub", x, y)),
    "rsqrt": lambda b, _, x: b.op("Reciprocal", b.op("Sqrt", x)),
    "silu": lambda b, _, x: b.op("Mul", x, b.op("Sigmoid", x)),
    "log_sigmoid": lambda b, _, x: b.op("Neg", b.op("Softplus", b.op("Neg", x))),
    "expm1": lambda b, like, x: b.op("Sub", b.op("Exp", x), like.number(1)),
    "log1p": lambda b, like, x: b.op("Log", b.op("Add", x, like.number(1))),
    "relu6": lambda b, like, x: b.op("Clip", x, like.number(0), like.number(6)),
    "is_finite": lambda b, _, x: b.op("Not", b.op("Or", b.op("IsNaN", x), b.op("IsInf", x))),
}


@rule(Elementwise)
def _elementwise(op: Elementwise, builder: Builder, *operands: Named) -> Named:
    order, first = joint_order(operands), operands[0]
    tensors = [x.broadcastable(order) for x in operands]
    if op.name in _OPS:
        result = builder.op(_OPS[op.name], *tensors)
    elif op.name in _COMPOSED:
        result = _COMPOSED[op.name](builder, first, *tensors)
    else:
        raise Unsupported(f"the function {op.name}")
    return first.like(result, order, op.infer(*(x.data for x in operands)).dtype)


@rule(Select)
def _select(op: Select, _: Builder, condition: Named, a: Named, b: Named) -> Named:
    return select(condition, a, b)


def select(condition: Named, a: Named, b: Named) -> Named:
    if a.dtype in ("bool", "int8", "int16", "uint16"):  # for which ONNX Runtime has no Where
        return select(condition, a.cast("int32"), b.cast("int32")).cast(a.dtype)
    order = joint_order([a, b, condition])
    return a.like(a.builder.op("Where", *(x.broadcastable(order) for x in (condition, a, b))), order)


@rule(Cast)
def _cast(op: Cast, _: Builder, x: Named) -> Named:
    return x.cast(op.dtype)
