"""Which axes of two values are meant to be one. Old configs have no Dim tags, and rely on sizes and positions."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.tensor import Data, Dim


@dataclass(frozen=True)
class Matching:
    """The rules, which later behavior versions tighten. They are applied at each use, and change no Dim."""

    stretch_size_one: bool = True  # an axis of size 1 fits a longer one
    merge_declared: bool = True  # two Dim tags of one size are one axis
    allow_other_features: bool = False  # features of two sizes are no mistake

    def align(self, values: Sequence[Value], names: Sequence[str] = (), apart: Collection[Dim] = ()) -> list[Value]:
        """Renames axes, so that broadcasting by Dim does what the config means. Axes in `apart` match no other."""
        aligned = list(values)
        names = [repr(name) for name in names] or [f"input {i}" for i in range(len(values))]
        done: list[int] = []
        for i in sorted(range(len(values)), key=lambda i: (-len(values[i].data.axes), _ones(values[i]))):
            for j in done:
                aligned[i], aligned[j] = self._align_pair(aligned[i], aligned[j], f"{names[i]} and {names[j]}", apart)
            done.append(i)
        return aligned

    def pairs(self, x: Data, other: Data, apart: Collection[Dim] = ()) -> dict[Dim, Dim]:
        """For axes of x that `other` lacks: the axis of equal size that stands for each there."""
        mine, theirs = _unshared(x, other, apart), _unshared(other, x, apart)
        found = {}
        for dim in sorted(mine, key=lambda dim: (dim != x.feature, -mine.index(dim))):
            candidates = [candidate for candidate in reversed(theirs) if self._same(dim, candidate)]
            if candidates:
                found[dim] = min(candidates, key=lambda c: (c == other.feature) != (dim == x.feature))
                theirs.remove(found[dim])
        return found

    def _same(self, a: Dim, b: Dim) -> bool:
        if a.dynamic or b.dynamic:
            return a.origin == b.origin
        return a.size == b.size and (self.merge_declared or not (a.declared and b.declared))

    def _align_pair(self, x: Value, other: Value, what: str, apart: Collection[Dim]) -> tuple[Value, Value]:
        for dim, target in self.pairs(x.data, other.data, apart).items():
            x = ops.match_dim(x, dim, other.extent(target), what)
        if self.stretch_size_one:
            x = _drop_ones(x, other, apart)
            other = _drop_ones(other, x, apart)
        a, b = x.data.feature, other.data.feature
        clash = a in _unshared(x.data, other.data, apart) and b in _unshared(other.data, x.data, apart)
        if a and b and clash and not (self.allow_other_features or (a.declared and b.declared)):
            raise UserError(
                f"The features of {what} differ: {x.data} has {a.size}, and {other.data} has {b.size}. "
                "Give both the same n_out, or put a linear layer before one of them."
            )
        return x, other


def _ones(x: Value) -> int:
    return sum(dim.size == 1 for dim in x.data.own_axes)


def _unshared(x: Data, other: Data, apart: Collection[Dim]) -> list[Dim]:
    return [dim for dim in x.own_axes if dim not in other.dims and dim not in apart]


def _drop_ones(x: Value, other: Value, apart: Collection[Dim]) -> Value:
    """Removes each axis of size 1 that a longer axis of `other` stands for."""
    longer = [dim for dim in _unshared(other.data, x.data, apart) if dim.size != 1]
    ones = [dim for dim in _unshared(x.data, other.data, apart) if dim.size == 1]
    for dim in sorted(ones, key=lambda dim: dim != x.data.feature):
        fits = [candidate for candidate in longer if not (dim == x.data.feature and candidate.dynamic)]
        if fits:
            longer.remove(fits[-1])
            x = ops.squeeze(x, dim)
    return x
