"""RETURNN's learning-rate file: the rate and the scores of each epoch."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass, field
from typing import Any

from returnn_tf.errors import UserError


@dataclass
class EpochData:
    learning_rate: float
    error: dict[str, Any] = field(default_factory=dict)

    @property
    def scores(self) -> dict[str, float]:
        return {key: value for key, value in self.error.items() if not key.startswith(":meta:")}


History = dict[int, EpochData]


def format_history(history: History) -> str:
    lines = ["{"]
    for epoch, data in sorted(history.items()):
        lines.append(f"{epoch}: EpochData(learningRate={data.learning_rate!r}, error={{")
        lines += [f"{key!r}: {value!r}," for key, value in sorted(data.error.items())]
        lines.append("}),")
    return "\n".join([*lines, "}\n"])


def parse_history(text: str, name: object) -> History:
    """The text is Python, but it is parsed, not executed."""
    try:
        tree = ast.parse(f"({text}\n)" if text.strip() else "{}", mode="eval").body
        if not isinstance(tree, ast.Dict):
            raise _fault(tree, "this is not a dict of epochs")
        return dict(map(_entry, tree.keys, tree.values))
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise UserError(
            f"{name}:{line}: cannot read the learning-rate file: {cause}. Mend it, or move it away."
        ) from None


def _entry(key: ast.expr | None, call: ast.expr) -> tuple[int, EpochData]:
    epoch = _literal(key or call)
    is_epoch = isinstance(epoch, int) and 0 <= epoch < 2**31
    if not (is_epoch and isinstance(call, ast.Call) and ast.unparse(call.func) == "EpochData"):
        raise _fault(call, "an entry must look like 1: EpochData(learningRate=0.1, error={})")
    given = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
    rate, error = given.get("learningRate", given.get("learning_rate")), given.get("error") or {}
    if not (isinstance(rate, (int, float)) and 0 <= rate < math.inf):
        raise _fault(call, "learningRate must be a number from 0 up")
    data = EpochData(float(rate), error)
    named = isinstance(error, dict) and all(isinstance(name, str) for name in error)
    if not (named and all(isinstance(score, (int, float)) for score in data.scores.values())):
        raise _fault(call, "error must be a dict of numbers, by name")
    data.error.update({name: float(score) for name, score in data.scores.items()})
    return epoch, data


def _literal(node: ast.expr) -> Any:
    try:
        if isinstance(node, ast.Dict):
            return {ast.literal_eval(k or node): _literal(v) for k, v in zip(node.keys, node.values, strict=True)}
        if isinstance(node, ast.Call) and len(node.args) == 1:  # np.float32(0.5), float("nan")
            return float(_literal(node.args[0]))
        text = ast.unparse(node).replace("np.", "") if isinstance(node, (ast.Name, ast.Attribute, ast.UnaryOp)) else ""
        return float(text) if text.lstrip("-") in ("nan", "inf") else ast.literal_eval(node)
    except (ValueError, TypeError):
        raise _fault(node, f"{ast.unparse(node):.40} is not a number") from None


def _fault(node: ast.expr, message: str) -> SyntaxError:
    return SyntaxError(message, ("", node.lineno, 0, ""))
