"""A digest of a graph that leaves out sizes, names and numbers. Graphs that share one lower in the same way."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType
from typing import Any

from returnn_tf.errors import Place
from returnn_tf.graph.node import Wire, ancestors
from returnn_tf.graph.primitives.sources import Source
from returnn_tf.graph.program import Program
from returnn_tf.tensor import Dim

from .synthetic import layers_in

_WORD = re.compile(r"[A-Za-z_]\w*")


def digest(program: Program, scope: Mapping[str, Any]) -> str:
    """Of the primitives, their wiring, the kinds of their axes, and the code that the config's layers can reach."""
    parts = (_graph(list(program.wires.values())), sorted(set(_config_code(scope))))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _graph(wires: list[Wire]) -> list[Any]:
    dims: dict[Dim, int] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, Dim):
            return dims.setdefault(value, len(dims)), value.kind, value.size and min(value.size, 2)
        if isinstance(value, Wire):
            return _graph([value])
        if isinstance(value, tuple):
            return [outline(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, Place):
            fields = ["data"] if isinstance(value, Source) else [field.name for field in dataclasses.fields(value)]
            return [type(value).__name__, *(outline(getattr(value, name)) for name in fields)]
        # A string with a space or a slash is a message or a layer's path.
        return value if isinstance(value, bool) or (isinstance(value, str) and value.isidentifier()) else None

    numbers = {node: number for number, node in enumerate(ancestors(wires))}
    return [(outline(node.op), [(numbers[wire.node], wire.port) for wire in node.inputs]) for node in numbers]


def _config_code(scope: Mapping[str, Any]) -> Iterator[str]:
    """Eval strings and functions in the network, and the functions of the config that those name."""
    layers = layers_in(scope["network"])
    pending = [value for layer in layers for key, value in layer.items() if key == "eval" or callable(value)]
    seen: set[str] = set()
    while pending:
        code = pending.pop()
        text = _spelled_out(code.__code__) if isinstance(code, FunctionType) else code if isinstance(code, str) else ""
        yield re.sub(r"\b[\d.]+\b", "", text)
        names = set(_WORD.findall(text)) - seen
        seen |= names
        pending += [scope[name] for name in names if isinstance(scope.get(name), FunctionType)]


def _spelled_out(code: CodeType) -> str:
    inner = [_spelled_out(x) if isinstance(x, CodeType) else repr(x) for x in code.co_consts]
    return " ".join([f"x{code.co_code.hex()}", *code.co_names, *inner])
