"""Functions of single elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.masking import all_of, keep, valid
from returnn_tf.graph.primitives.arithmetic import Cast, Elementwise, Select, Softmax
from returnn_tf.graph.value import Value, bind, constant, within_range

# Functions that are not finite everywhere, or whose gradient is not -> a harmless value for the padding.
_HARMLESS = {
    **dict.fromkeys(("log", "sqrt", "rsqrt", "reciprocal", "pow", "truediv", "floordiv", "floormod", "lgamma"), 1),
    **dict.fromkeys(("exp", "expm1", "log1p", "sinh", "cosh", "tan", "asin", "acos", "atanh"), 0),
}
_DIVISIONS = ("truediv", "floordiv", "floormod")
_FLOAT_FUNCTIONS = (
    *(name for name in _HARMLESS if name not in ("pow", *_DIVISIONS)),
    *("tanh", "sigmoid", "log_sigmoid", "sin", "cos", "atan", "erf", "floor", "ceil"),
    *("elu", "selu", "gelu", "silu", "softplus", "softsign", "is_finite", "is_nan", "is_inf"),
)
FUNCTIONS = frozenset(
    {*_FLOAT_FUNCTIONS, "abs", "negative", "sign", "square", "round", "relu", "relu6", "logical_not", "stop_gradient"}
)
_REAL_FUNCTIONS = frozenset(
    {
        *("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "is_finite", "is_nan", "is_inf"),
        *("floor", "ceil", "round", "floordiv", "floormod", "erf", "lgamma", "log_sigmoid"),
        *("relu", "relu6", "elu", "selu", "gelu", "softplus", "softsign"),
    }
)
SAFE_LOG_EPSILON = 1e-20
# Low enough to get no weight, yet finite: a sequence with no real position must not give NaN.
NO_WEIGHT = -1e30


def elementwise(name: str, *operands: Value | float) -> Value:
    """Applies a function by its name in `tf.math` or `tf.nn`. Operands broadcast by Dim."""
    values = _of_one_type(operands)
    dtype = values[0].dtype
    if name in _REAL_FUNCTIONS:
        require_real(values[0], name)
    if name == "truediv" and not values[0].data.is_float:
        values = [cast(x, "float32") for x in values]
    elif name in _FLOAT_FUNCTIONS and not values[0].data.is_float:
        raise UserError(f"{name} needs floats, but its input is {values[0].data}. Cast it to float32 first.")
    elif name.startswith("logical_") != (dtype == "bool") and name not in ("equal", "not_equal", "stop_gradient"):
        raise UserError(f"{name} is not defined for {dtype}, the type of its input {values[0].data}.")
    if name in _HARMLESS and not (name in _DIVISIONS and not isinstance(operands[1], Value)):
        real = all_of(valid(x) for x in values)
        values = [keep(x, real, _HARMLESS[name]) if x.dims else x for x in values]
    return bind(Elementwise(name), *values)


def require_real(x: Value, what: str) -> None:
    if "complex" in x.dtype:
        raise UserError(f"{what} needs real numbers, but its input is {x.data}. Take the activation abs first.")


def maximum(a: Value | float, b: Value | float) -> Value:
    return elementwise("maximum", a, b)


def minimum(a: Value | float, b: Value | float) -> Value:
    return elementwise("minimum", a, b)


def stop_gradient(x: Value) -> Value:
    return elementwise("stop_gradient", x)


def where(condition: Value, a: Value | float, b: Value | float) -> Value:
    if condition.dtype != "bool":
        raise UserError(f"A condition must be bool, but this one is {condition.data}. Make it with a compare layer.")
    return bind(Select(), condition, *_of_one_type([a, b]))


def cast(x: Value, dtype: str) -> Value:
    return x if x.dtype == dtype else bind(Cast(dtype), x)


def safe_log(x: Value, eps: float = SAFE_LOG_EPSILON) -> Value:
    """The logarithm, with anything below `eps` taken as `eps`. Of a softmax it is exact instead."""
    if x.logits is not None:
        return bind(Softmax(x.feature, log=True), x.logits)
    # The gradient passes the lower limit, so that a tiny probability can still grow.
    raised = where(x < eps, eps + (x - stop_gradient(x)), x)
    return elementwise("log", raised)


def log_probabilities(x: Value, input_type: str) -> Value:
    """From "prob", "log_prob" or "logits". A log_softmax needs no telling."""
    if input_type == "logits":
        require_real(x, "A softmax")
        return bind(Softmax(x.feature, log=True), keep(x, valid(x, [x.feature]), NO_WEIGHT))
    return safe_log(x) if input_type == "prob" and not x.is_log_softmax else x


def _of_one_type(operands: Sequence[Value | float]) -> list[Value]:
    """Numbers take the type of the values, and narrow types widen. Floats and integers do not mix."""
    numbers = [x for x in operands if not isinstance(x, Value)]
    dtypes = frozenset(x.dtype for x in operands if isinstance(x, Value))
    dtype = _widest(dtypes) if dtypes else constant(np.result_type(*numbers).type()).dtype
    if "int" in dtype and not all(float(n).is_integer() and within_range(n, dtype) for n in numbers):
        dtype = "float32"
    return [cast(x, dtype) if isinstance(x, Value) else constant(x, dtype=dtype) for x in operands]


@functools.cache
def _widest(dtypes: frozenset[str]) -> str:
    if len(dtypes) == 1:
        return next(iter(dtypes))
    if "string" in dtypes or len({np.dtype(dtype).kind.replace("u", "i").replace("c", "f") for dtype in dtypes}) > 1:
        shown = " and ".join(sorted(dtypes))
        raise UserError(f"The inputs have different types: {shown}. Put a cast layer before one of them.")
    return np.result_type(*dtypes).name
