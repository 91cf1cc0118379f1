"""The `activation` option: a name, two names or numbers joined by an operator, or Python in `x`."""

from __future__ import annotations

import functools
import inspect
import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from returnn_tf.errors import UserError, suggest
from returnn_tf.graph import ops
from returnn_tf.graph.ops.elementwise import FUNCTIONS, SAFE_LOG_EPSILON
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, config_code
from returnn_tf.options import check_options

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_NUMBER = r"\d+\.?\d*(?:e[+-]?\d+)?|\.\d+"
_JOINED = re.compile(rf"\s*({_NUMBER}|\w+)\s*([-+*/])\s*({_NUMBER}|\w+)\s*")


def _leaky_relu(x: Value, alpha: float = 0.2) -> Value:
    return ops.where(x > 0, x, alpha * x)


def _safe_exp(x: Value, eps: float = SAFE_LOG_EPSILON) -> Value:
    if not 0 < eps < 1:
        raise UserError(f"eps must lie between 0 and 1, but is {eps}.", option="opts")
    return ops.elementwise("exp", ops.minimum(ops.maximum(x, math.log(eps)), -math.log(eps)))


def _gelu(x: Value, approximate: bool = False) -> Value:
    if not approximate:
        return ops.elementwise("gelu", x)
    return 0.5 * x * (1 + ops.elementwise("tanh", math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _plain(name: str, x: Value) -> Value:
    return ops.elementwise(name, x)


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    **{name: functools.partial(_plain, name) for name in FUNCTIONS},
    "identity": lambda x: x,
    "none": lambda x: x,
    "swish": functools.partial(_plain, "silu"),
    "gelu": _gelu,
    "leaky_relu": _leaky_relu,
    "safe_exp": _safe_exp,
    "safe_log": ops.safe_log,
    "softmax": lambda x: ops.softmax(x, x.feature),
    "log_softmax": lambda x: ops.softmax(x, x.feature, log=True),
}


def activate(
    ctx: Context, x: Value, text: str | None, opts: Mapping[str, Any] | None = None, option: str = "activation"
) -> Value:
    if not text:
        return x
    if "(" in text:
        return config_code.evaluate(ctx, re.sub(r"\bx\b", "source(0)", text), [x], {}, lambda like: like)
    if joined := _JOINED.fullmatch(text):
        left, symbol, right = joined.groups()
        terms = [float(t) if re.fullmatch(_NUMBER, t) else activate(ctx, x, t, opts, option) for t in (left, right)]
        if any(isinstance(term, Value) for term in terms):
            return _OPERATORS[symbol](*terms)
    if text not in ACTIVATIONS:
        raise UserError(f"There is no activation {text!r}. {suggest(text, ACTIVATIONS)}", option=option)
    return ACTIVATIONS[text](x, **(_checked(opts, ACTIVATIONS[text]) if opts else {}))


def _checked(opts: Mapping[str, Any], function: Callable[..., Value]) -> dict[str, Any]:
    _, *keywords = inspect.signature(function).parameters.values()
    try:
        return check_options(opts, {keyword.name: type(keyword.default) for keyword in keywords})
    except UserError as error:
        raise UserError(error.message, option="opts") from None
