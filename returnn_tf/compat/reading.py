"""How config code gets at values of the graph.

The code runs several times: perhaps on templates or in a rehearsal, and then whenever the graph is lowered. All that
it reads goes through a `Run`, under a key. The early runs find the values, which become operands of its node.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from returnn_tf.compat.data import DataView
from returnn_tf.compat.tf1 import Tensor, tf
from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.primitives.opaque import Argument
from returnn_tf.graph.value import Beam, Extent, Value
from returnn_tf.tensor import Data, Dim

if TYPE_CHECKING:
    from returnn_tf.network.context import Context

T = TypeVar("T")


@dataclass
class Inputs:
    """What one piece of code reads."""

    ctx: Context
    beam: Beam | None = None  # that its result has
    values: dict[Hashable, Value] = field(default_factory=dict)
    facts: dict[Hashable, Any] = field(default_factory=dict)  # what is no tensor, such as the layer that a name means

    def add(self, key: Hashable, x: Value) -> None:
        if x.data.batch is None and x.dims != x.data.axes:  # a beam can only be shown as part of the batch
            x = ops.broadcast(x, [self.ctx.batch])
        follows = self.beam and x.beam and self.beam.sources_in(x.beam) is not None
        self.values[key] = self.beam.adopt(x) if self.beam and follows else x

    @property
    def extents(self) -> dict[Dim, Extent]:
        return {dim: extent for x in reversed(self.values.values()) for dim, extent in x.extents.items()}


def on_beam(beam: Beam | None, x: Value) -> Value:
    """x with a row for each hypothesis."""
    if beam is None or (x.beam is None and x.data.batch is None):
        return x
    return beam.adopt(x) if x.beam else replace(ops.broadcast(x, [beam.dim]), beam=beam)


def visible(data: Data) -> Data:
    """To config code, a beam is part of the batch."""
    return replace(data, dims=data.axes)


class Run:
    """On templates: there are no tensors, and lengths are arrays that only serve to be told apart."""

    def __init__(self, inputs: Inputs) -> None:
        self.inputs, self.ctx = inputs, inputs.ctx
        self._arguments: dict[Hashable, Argument] = {}
        self._lengths: list[tuple[Tensor, Dim]] = []

    def recall(self, key: Hashable, find: Callable[[], T], what: str) -> T:
        if key not in self.inputs.facts:
            self._may_ask_for(what)
            self.inputs.facts[key] = find()
        fact: T = self.inputs.facts[key]
        return fact

    def view(self, key: Hashable, find: Callable[[], Value], what: str) -> DataView:
        if key not in self.inputs.values:
            self._may_ask_for(what)
            self.inputs.add(key, find())
        if key not in self._arguments:
            self._arguments[key] = self._stand_in(visible(self.inputs.values[key].data))
            self._lengths += [(lengths, dim) for dim, lengths in self._arguments[key].lengths.items()]
        given = self._arguments[key]
        return DataView.of(given.data, given.tensor, given.lengths)

    def axis_with(self, lengths: Tensor) -> Dim | None:
        """The axis whose lengths these are, if the code was given them."""
        return next((dim for known, dim in self._lengths if known is lengths), None)

    def _may_ask_for(self, what: str) -> None:
        pass

    def _stand_in(self, data: Data) -> Argument:
        return Argument(None, data, {dim: np.ones([1], np.int32) for dim in data.own_axes if dim.dynamic})


class Rehearsal(Run):
    """On placeholders, in a graph that is thrown away."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__(inputs)
        self.graph = tf.Graph()

    def _stand_in(self, data: Data) -> Argument:
        placeholder = tf.compat.v1.placeholder
        with self.graph.as_default(), tf.control_dependencies(None):  # the code may be within a loop of its own
            lengths = {dim: placeholder(tf.int32, [None]) for dim in data.own_axes if dim.dynamic}
            return Argument(placeholder(data.dtype, [dim.size for dim in data.dims]), data, lengths)


class Performance(Run):
    """On the real tensors, one for each of the inputs' values."""

    def __init__(self, inputs: Inputs, arguments: list[Argument]) -> None:
        super().__init__(inputs)
        self._arguments = dict(zip(inputs.values, arguments, strict=True))

    def _may_ask_for(self, what: str) -> None:
        raise UserError(
            f"The code asks for {what}, which did not show when the network was compiled. It must do the same at each "
            "call, and spell out the names of the methods that it calls. Or pass that value as a source."
        )
