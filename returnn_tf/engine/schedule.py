"""The learning rate of each epoch, and the file that records it with the scores."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from returnn_tf.config import Config
from returnn_tf.errors import UserError
from returnn_tf.files import write_text


@dataclass
class EpochData:
    learning_rate: float
    error: dict[str, Any] = field(default_factory=dict)


class Schedule:
    def __init__(self, config: Config) -> None:
        self.default: float = config.get("learning_rate", float, 1.0)
        given = config.get("learning_rates", Mapping[int, float] | Sequence[float], {})
        rates = given if isinstance(given, Mapping) else dict(enumerate(given, 1))
        self.epochs = {epoch: EpochData(float(rate)) for epoch, rate in rates.items()}
        self.file = config.get("learning_rate_file", str | Path)
        if self.file and Path(self.file).exists():
            self.epochs.update(read_epochs(Path(self.file)))

    def rate(self, epoch: int) -> float:
        if epoch not in self.epochs:
            earlier = [other for other in self.epochs if other < epoch]
            self.epochs[epoch] = EpochData(self.epochs[max(earlier)].learning_rate if earlier else float(self.default))
        return self.epochs[epoch].learning_rate

    def record(self, epoch: int, scores: Mapping[str, float]) -> None:
        self.epochs[epoch].error.update(scores)
        if self.file:
            write_text(self.file, "{\n" + "".join(_written(*entry) for entry in sorted(self.epochs.items())) + "}\n")


def _written(epoch: int, data: EpochData) -> str:
    lines = "".join(f"{key!r}: {value!r},\n" for key, value in sorted(data.error.items()))
    return f"{epoch}: EpochData(learningRate={data.learning_rate!r}, error={{\n{lines}}}),\n"


def read_epochs(file: Path) -> dict[int, EpochData]:
    """The file is Python, but it is parsed, not executed."""
    try:
        epochs = _literal(ast.parse(file.read_text(encoding="utf-8-sig").strip(), mode="eval").body)
        if not isinstance(epochs, dict) or not all(isinstance(data, EpochData) for data in epochs.values()):
            raise ValueError("it is not a dict of EpochData")
    except (OSError, SyntaxError, ValueError, KeyError, TypeError) as error:
        raise UserError(f"Cannot read the learning-rate file {file}: {error}. Mend it, or move it away.") from None
    return epochs


def _literal(node: ast.expr | None) -> Any:
    if isinstance(node, ast.Dict):
        return {_literal(key): _literal(value) for key, value in zip(node.keys, node.values, strict=True)}
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "EpochData":
        given = {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
        return EpochData(float(given.get("learningRate", given.get("learning_rate"))), given.get("error") or {})
    if isinstance(node, ast.Call) and len(node.args) == 1:  # np.float32(0.5), float("nan")
        return float(_literal(node.args[0]))
    text = ast.unparse(node) if node else "**"
    return float(text) if text.lstrip("-") in ("nan", "inf") else ast.literal_eval(text)
