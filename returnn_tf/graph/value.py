"""Value: a wire together with what is known of its lengths and its beam. Layers compute with these."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph.node import Node, Primitive, Wire
from returnn_tf.graph.primitives.arithmetic import Elementwise
from returnn_tf.graph.primitives.layout import Gather
from returnn_tf.graph.primitives.sources import Constant, Positions
from returnn_tf.tensor import Data, Dim


def _operator(name: str, *, reflected: bool = False) -> Callable[..., Value]:
    def method(*operands: Value | float) -> Value:
        from returnn_tf.graph.ops.elementwise import elementwise  # which needs Value

        return elementwise(name, *(operands[::-1] if reflected else operands))

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    """A tensor of the graph. Its padding is finite, and no gradient reaches it."""

    wire: Wire
    extents: Mapping[Dim, Extent] = field(default_factory=dict)  # one for each dynamic axis
    beam: Beam | None = None
    live: tuple[Value, ...] = ()  # for each loop around it: the rows for which this step is not padding
    logits: Value | None = None  # if this is a softmax: its input, from which logarithms are exact
    is_log_softmax: bool = False  # so it is never read as probabilities

    @property
    def data(self) -> Data:
        return self.wire.data

    @property
    def dims(self) -> tuple[Dim, ...]:
        return self.data.dims

    @property
    def dtype(self) -> str:
        return self.data.dtype

    @property
    def feature(self) -> Dim:
        if self.data.feature is None:
            hint = " Embed the labels with a linear layer first." if self.data.sparse else ""
            raise UserError(f"This needs a feature axis, but its input is {self.data}.{hint}")
        return self.data.feature

    def extent(self, dim: Dim) -> Extent:
        return self.extents[dim] if dim.dynamic else Extent.of(dim)

    def __repr__(self) -> str:
        return repr(self.data)

    def __bool__(self) -> bool:
        raise TypeError("A Value has no truth value while the graph is built.")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("truediv"), _operator("truediv", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", reflected=True)
    __mod__, __rmod__ = _operator("floormod"), _operator("floormod", reflected=True)
    __pow__, __rpow__ = _operator("pow"), _operator("pow", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __and__, __or__ = _operator("logical_and"), _operator("logical_or")
    __neg__, __invert__, __abs__ = _operator("negative"), _operator("logical_not"), _operator("abs")


@dataclass(frozen=True, eq=False)
class Extent:
    """How far an axis reaches: `size` with padding, and `lengths` for each sequence (None if nothing is padding)."""

    dim: Dim
    size: Value
    lengths: Value | None = None

    @staticmethod
    def of(dim: Dim | Extent) -> Extent:
        return dim if isinstance(dim, Extent) else Extent(dim, constant(int(dim)))

    @functools.cached_property
    def positions(self) -> Value:
        return bind(Positions(self.dim), self.size, new=[self])

    @functools.cached_property
    def valid(self) -> Value | None:
        return None if self.lengths is None else bind(Elementwise("less"), self.positions, self.lengths)

    @property
    def counts(self) -> Value:
        """The number of real positions."""
        return self.size if self.lengths is None else self.lengths

    def derive(self, dim: Dim, count: Callable[[Value], Value]) -> Extent:
        """The extent of an axis whose length is a function of this one's. The function must never fall."""
        if dim == self.dim:
            return self
        if not dim.dynamic:
            return Extent.of(dim)
        return Extent(dim, count(self.size), None if self.lengths is None else count(self.lengths))


@dataclass(frozen=True, eq=False)
class Beam:
    """A set of hypotheses along `dim`. Its own values are bare: they have the axis, but no `beam`."""

    dim: Dim
    bare_scores: Value
    parent: Beam | None = None
    bare_sources: Value | None = None  # for each hypothesis, the one in `parent` that it continues

    @property
    def scores(self) -> Value:
        return replace(self.bare_scores, beam=self)

    def sources_in(self, ancestor: Beam) -> Value | None:
        """For each hypothesis, the one in `ancestor` that it continues. None if that is no ancestor."""
        beam, sources = self, None
        while beam.parent is not None and beam.bare_sources is not None:
            sources = beam.bare_sources if sources is None else bind(Gather(beam.dim), beam.bare_sources, sources)
            if beam.parent is ancestor:
                return sources
            beam = beam.parent
        return None

    def adopt(self, x: Value) -> Value:
        """Reorders a value of an older beam, so that it follows the hypotheses of this one."""
        if x.beam is None or x.beam is self:
            return x
        sources = self.sources_in(x.beam)
        if sources is None:
            raise UserError(
                f"Hypotheses of two separate searches meet here: {x.beam.dim.name} and {self.dim.name}. "
                "Put a decide layer after one of them."
            )
        return replace(bind(Gather(x.beam.dim), replace(x, beam=None), sources), beam=self)

    @property
    def depth(self) -> int:
        return 0 if self.parent is None else self.parent.depth + 1


def newest_beam(values: Iterable[Value]) -> Beam | None:
    beams = [x.beam for x in values if x.beam]
    return max(beams, key=lambda beam: beam.depth) if beams else None


def bind_all(op: Primitive, *operands: Value, new: Iterable[Extent] = ()) -> Sequence[Value]:
    """Applies a primitive. Operands are brought to the newest beam, and results inherit what is known of them."""
    beam = newest_beam(operands)
    if beam is not None:
        operands = tuple(beam.adopt(x) for x in operands)
    extents = {dim: extent for x in reversed(operands) for dim, extent in x.extents.items()}
    extents.update((extent.dim, extent) for extent in new)
    node = Node(op, (x.wire for x in operands))
    live = tuple(dict.fromkeys(mask for x in operands for mask in x.live))
    return [
        Value(
            wire,
            {dim: extents[dim] for dim in wire.data.dims if dim.dynamic},
            beam if beam and beam.dim in wire.data.dims else None,
            live,
        )
        for wire in node.outputs
    ]


def bind(op: Primitive, *operands: Value, new: Iterable[Extent] = ()) -> Value:
    (result,) = bind_all(op, *operands, new=new)
    return result


def constant(value: Any, dims: Sequence[Dim] = (), dtype: str | None = None) -> Value:
    """Python's numbers become float32 or int32."""
    if not dims and type(value) in (bool, int, float):
        return _scalar(repr(value), value, dtype)
    return _array(value, dims, dtype)


@functools.lru_cache(maxsize=1024)
def _scalar(_spelling: str, value: float, dtype: str | None) -> Value:
    """The spelling tells apart what Python takes as equal: 1, 1.0 and True, or 0.0 and -0.0."""
    return _array(value, (), dtype)


def within_range(numbers: Any, dtype: str) -> bool:
    """Of an integer type. NaN is not."""
    limits = np.iinfo(dtype)
    return bool(np.all((numbers >= limits.min) & (numbers <= limits.max)))


def _array(value: Any, dims: Sequence[Dim], dtype: str | None) -> Value:
    if dtype == "string":  # the only one that the compiler needs is the empty one, in place of 0
        return Value(Wire(Node(Constant(Data.of(dims, dtype), b""))))
    array = np.asarray(value)
    dtype = dtype or {"float64": "float32", "int64": "int32"}.get(array.dtype.name, array.dtype.name)
    if "int" in dtype and not within_range(array, dtype):
        raise UserError(f"{value!r:.60} is outside the range of {dtype}.")
    array = np.broadcast_to(array.astype(dtype), [int(dim) for dim in dims])
    return Value(Wire(Node(Constant(Data.of(dims, dtype), array.tobytes()))))
