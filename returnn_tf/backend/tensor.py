"""A TensorFlow tensor whose axes have names. Its layout is whatever was cheapest to produce."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import tensorflow as tf

from returnn_tf.tensor import Dim

Size: TypeAlias = int | tf.Tensor


@dataclass(frozen=True)
class Named:
    tensor: tf.Tensor
    dims: tuple[Dim, ...]
    # Asked for anew at each use, sizes would be most of a graph's ops.
    _shapes: dict[tf.Graph, list[tf.Tensor]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def axis(self, dim: Dim) -> int:
        return self.dims.index(dim)

    def size(self, dim: Dim) -> Size:
        if dim.size is not None:
            return dim.size
        graph = tf.compat.v1.get_default_graph()  # what is made in a loop's body cannot be read outside it
        if graph not in self._shapes:
            self._shapes[graph] = tf.unstack(tf.shape(self.tensor), len(self.dims))
        return self._shapes[graph][self.axis(dim)]

    def sizes(self, dims: Iterable[Dim]) -> list[Size]:
        return [self.size(dim) for dim in dims]

    def others(self, *dims: Dim) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim not in dims)

    def replacing(self, dim: Dim, *new: Dim) -> tuple[Dim, ...]:
        at = self.axis(dim)
        return (*self.dims[:at], *new, *self.dims[at + 1 :])

    def laid_out(self, order: Sequence[Dim]) -> tf.Tensor:
        """In that order, with size 1 for the axes that it lacks."""
        permutation = [self.axis(dim) for dim in order if dim in self.dims]
        assert len(permutation) == len(self.dims), f"{self.dims} does not fit into {order}"
        tensor = self.tensor if permutation == sorted(permutation) else tf.transpose(self.tensor, permutation)
        for axis, dim in enumerate(order):
            if dim not in self.dims:
                tensor = tf.expand_dims(tensor, axis)
        return tensor

    def broadcastable(self, order: Sequence[Dim]) -> tf.Tensor:
        """Like `laid_out`, less the leading axes that TensorFlow adds by itself."""
        first = next((axis for axis, dim in enumerate(order) if dim in self.dims), len(order))
        return self.laid_out(order[first:])

    def expanded(self, order: Sequence[Dim], *donors: Named) -> Named:
        """In that order, repeated along the axes that it lacks. Their sizes come from the donors."""
        tensor = self.laid_out(order)
        if len(order) > len(self.dims):
            tensor = tf.broadcast_to(tensor, [size_among((self, *donors), dim) for dim in order])
        return Named(tensor, tuple(order))

    def grouped(self, *groups: Sequence[Dim]) -> tf.Tensor:
        """With one axis for each group of axes."""
        tensor = self.laid_out([dim for group in groups for dim in group])
        if all(len(group) == 1 for group in groups):
            return tensor
        return reshape(tensor, [_product(self, group) for group in groups])

    def as_size(self, dim: Dim) -> Size:
        """What a `size` operand says of the axis."""
        if dim.size is not None:
            return dim.size
        return tf.maximum(tf.reduce_max(self.tensor) if self.dims else self.tensor, 0)


def size_among(tensors: Iterable[Named], dim: Dim) -> Size:
    return next(x for x in tensors if dim in x.dims).size(dim) if dim.size is None else dim.size


def ungrouped(tensor: tf.Tensor, groups: Sequence[Sequence[Dim]], *donors: Named) -> Named:
    """The inverse of `grouped`."""
    dims = tuple(dim for group in groups for dim in group)
    if any(len(group) != 1 for group in groups):
        tensor = reshape(tensor, [size_among(donors, dim) for dim in dims])
    return Named(tensor, dims)


def reshape(tensor: tf.Tensor, sizes: Sequence[Size]) -> tf.Tensor:
    """A lone dynamic size is left to TensorFlow to infer, which saves the ops that would compute it."""
    known = [size for size in sizes if isinstance(size, int)]
    if len(known) == len(sizes) - 1 and all(known):
        sizes = [size if isinstance(size, int) else -1 for size in sizes]
    return tf.reshape(tensor, sizes)


def joint_order(tensors: Sequence[Named]) -> tuple[Dim, ...]:
    """A layout for all their axes, in which the largest needs no transposing."""
    order: list[Dim] = []
    for x in sorted(tensors, key=lambda x: -len(x.dims)):
        for axis, dim in enumerate(x.dims):
            if dim not in order:
                before = [order.index(earlier) for earlier in x.dims[:axis]]
                after = [order.index(later) for later in x.dims[axis:] if later in order]
                order.insert(
                    max(before) + 1 if before else min(after, default=0 if dim.kind != "feature" else len(order)), dim
                )
    return tuple(order)


def _product(x: Named, dims: Sequence[Dim]) -> Size:
    static = math.prod(dim.size for dim in dims if dim.size is not None)
    sizes = [x.size(dim) for dim in dims if dim.size is None]
    return math.prod(sizes[1:] + [static] * (static != 1), start=sizes[0]) if sizes else static
