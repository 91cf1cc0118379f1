"""Collects ONNX nodes. A tensor is known by its name."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

OPSET = 18

Size: TypeAlias = int | str  # a number, or an int64 tensor of one element
Operand: TypeAlias = str | np.ndarray | np.generic | Sequence[Size]  # a list is an int64 vector


def _sliced(x: np.ndarray, starts: np.ndarray, ends: np.ndarray, axes: np.ndarray, steps: np.ndarray) -> np.ndarray:
    parts = dict(zip(axes, map(slice, starts, ends, steps), strict=True))
    return x[tuple(parts.get(axis, slice(None)) for axis in range(x.ndim))]


# Weights are rearranged here, since runtimes prepare for speed only what they find as a constant.
_FOLDS: dict[str, Callable[..., np.ndarray]] = {
    "Transpose": lambda x, perm: x.transpose(perm),
    "Reshape": lambda x, shape, allowzero: x.reshape(shape),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
    "Gather": lambda x, index, axis: x.take(index, axis),
    "Slice": _sliced,
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Add": np.add,
}


def element_type(dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "string" else dtype)))


def value_info(name: str, dtype: str, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, element_type(dtype), shape)


class Builder:
    def __init__(self) -> None:
        self.layer = ""  # starts the names of new nodes
        self.constants: dict[str, np.ndarray] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._known: ChainMap[Hashable, list[str]] = ChainMap()
        self._small_constants: dict[Hashable, str] = {}
        self._numbers = itertools.count()

    def name(self, kind: str) -> str:
        return f"{self.layer}#{kind}{next(self._numbers)}"

    def constant(self, array: np.ndarray | np.generic, name: str | None = None) -> str:
        array = np.asarray(array)
        if name is None and array.size <= 16:
            key = (array.dtype, array.shape, array.tobytes())
            name = self._small_constants.setdefault(key, f"#constant{len(self._small_constants)}")
        name = name or self.name("constant")
        self.constants[name] = array
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> str:
        inputs = [self._tensor(operand) for operand in operands]
        if kind in _FOLDS and all(name in self.constants for name in inputs):
            arrays = [self.constants[name] for name in inputs]
            folded = _FOLDS[kind](*arrays, **attributes)
            if folded.size <= sum(array.size for array in arrays):
                return self.constant(folded)
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def ops(self, kind: str, count: int, *operands: Operand, **attributes: Any) -> list[str]:
        """A node with that many outputs. An operand "" is left out."""
        inputs = [self._tensor(operand) for operand in operands]
        holds_graph = any(isinstance(value, onnx.GraphProto) for value in attributes.values())
        key = object() if holds_graph else (kind, count, *inputs, repr(attributes))
        if key not in self._known:
            name = self.name(kind)
            self._known[key] = [f"{name}:{port}" for port in range(count)]
            self._nodes.append(onnx.helper.make_node(kind, inputs, self._known[key], name, **attributes))
        return self._known[key]

    def cast(self, tensor: str, dtype: str) -> str:
        return self.op("Cast", tensor, to=element_type(dtype))

    def reshape(self, tensor: str, sizes: Sequence[Size]) -> str:
        return self.op("Reshape", tensor, sizes, allowzero=1)

    def size(self, tensor: str, axis: int) -> str:
        return self.op("Shape", tensor, start=axis, end=axis + 1)

    def expose(self, tensor: str, name: str) -> None:
        self._nodes.append(onnx.helper.make_node("Identity", [tensor], [name], self.name("Identity")))

    def include(self, graph: onnx.GraphProto, operands: Sequence[str]) -> list[str]:
        """Takes in the nodes of another graph. Returns its outputs."""
        graph = onnx.compose.add_prefix_graph(graph, self.name("code") + "/")
        for info, operand in zip(graph.input, operands, strict=True):
            self.expose(operand, info.name)
        self.constants.update((stored.name, onnx.numpy_helper.to_array(stored)) for stored in graph.initializer)
        self._nodes += graph.node
        return [info.name for info in graph.output]

    def subgraph(
        self, inputs: Sequence[onnx.ValueInfoProto], body: Callable[[], Iterable[tuple[str, str, int]]]
    ) -> onnx.GraphProto:
        """The body may read tensors from outside. It gives each output as (tensor, dtype, rank)."""
        outer = self._nodes, self._known
        self._nodes, self._known = [], self._known.new_child()
        outputs = []
        for tensor, dtype, rank in body():
            outputs.append(value_info(self.name("result"), dtype, [None] * rank))
            self.expose(tensor, outputs[-1].name)
        nodes, _ = _needed(self._nodes, outputs)
        self._nodes, self._known = outer
        return onnx.helper.make_graph(nodes, self.name("graph"), inputs, outputs)

    def finish(
        self, name: str, inputs: Sequence[onnx.ValueInfoProto], outputs: Sequence[onnx.ValueInfoProto]
    ) -> onnx.GraphProto:
        nodes, read = _needed(self._nodes, outputs)
        stored = [onnx.numpy_helper.from_array(array, key) for key, array in self.constants.items() if key in read]
        return onnx.helper.make_graph(nodes, name, inputs, outputs, stored)

    def _tensor(self, operand: Operand) -> str:
        if isinstance(operand, str):
            return operand
        if isinstance(operand, (np.ndarray, np.generic)):
            return self.constant(operand)
        if not any(isinstance(size, str) for size in operand):
            return self.constant(np.array(operand, np.int64))
        parts = [size if isinstance(size, str) else self._tensor([size]) for size in operand]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)


def inner_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, and those of the graphs that it holds."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from inner_nodes(inner)


def _needed(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[onnx.ValueInfoProto]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs need, and the tensors that those read."""
    kept, read = [], {info.name for info in outputs}
    for node in reversed(nodes):
        if read.intersection(node.output):
            kept.append(node)
            read.update(name for inner in inner_nodes(node) for name in inner.input)
    return kept[::-1], read
