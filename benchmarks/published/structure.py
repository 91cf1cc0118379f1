"""What a graph is made of, with sizes, names and numbers left out. Graphs that agree in that lower in the same way."""

from __future__ import annotations

import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any

from returnn_tf.errors import Place
from returnn_tf.graph.node import Node, Wire, ancestors
from returnn_tf.graph.primitives.layout import View
from returnn_tf.graph.primitives.loops import Loop
from returnn_tf.graph.primitives.sources import Source
from returnn_tf.graph.program import Program
from returnn_tf.tensor import Dim

from .synthetic import layers_in

_WORD = re.compile(r"[A-Za-z_]\w*")


def patterns(program: Program, scope: Mapping[str, Any]) -> list[str]:
    """A digest of each primitive, of each operand of a loop, and of each piece of code that the layers can reach."""
    found = {*(_pattern(node) for node in program.nodes if not isinstance(node.op, Loop)), *_config_code(scope)}
    for loop in (node for node in program.nodes if isinstance(node.op, Loop)):
        found |= {_pattern(Node(View(wire.data), [wire])) + " of a loop" for wire in loop.inputs}
    return sorted({hashlib.sha256(text.encode()).hexdigest()[:10] for text in found})


def _pattern(node: Node) -> str:
    """Its attributes, the types of its operands, and how deep in loops it lies."""
    dims: dict[Dim, int] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, Dim):
            return dims.setdefault(value, len(dims)), value.kind, value.size and min(value.size, 2)
        if isinstance(value, Wire):  # the result of a closure
            return [_pattern(inner) for inner in ancestors([value])]
        if isinstance(value, Sequence) and not isinstance(value, (str, bytes)):
            return [outline(item) for item in value]
        if dataclasses.is_dataclass(value) and not isinstance(value, Place):
            fields = ["data"] if isinstance(value, Source) else [field.name for field in dataclasses.fields(value)]
            return [type(value).__name__, *(outline(getattr(value, name)) for name in fields if name != "key")]
        # Other strings are messages or paths.
        return value if isinstance(value, bool) or (isinstance(value, str) and value.isidentifier()) else None

    return repr((outline(node.op), [outline(wire.data) for wire in node.inputs], len(node.loops)))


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
