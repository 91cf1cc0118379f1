"""Running sums, and what they make possible: searching, repeating and dropping frames."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.elementwise import maximum, minimum, require_real, where
from returnn_tf.graph.ops.layout import broadcast, rename, shift, view
from returnn_tf.graph.ops.masking import mask
from returnn_tf.graph.ops.ragged import as_index, as_numbers, take, with_lengths
from returnn_tf.graph.ops.reductions import reduce
from returnn_tf.graph.primitives.arithmetic import CumulativeSum
from returnn_tf.graph.primitives.indexing import Ranking, ScatterAdd, SearchSorted
from returnn_tf.graph.value import Extent, Value, bind
from returnn_tf.tensor import Dim


def _require_numbers(x: Value) -> None:
    if x.dtype == "bool":
        raise UserError(f"This needs numbers, but its input is {x.data}. Cast it first.")


def cumsum(x: Value, dim: Dim, *, reverse: bool = False) -> Value:
    _require_numbers(x)
    return bind(CumulativeSum(dim, reverse), mask(x, 0, [dim]))


def search_sorted(edges: Value, dim: Dim, values: Value, side: Literal["left", "right"] = "left") -> Value:
    """Where along `dim` each value would have to go, for the edges to stay sorted."""
    if edges.dtype != values.dtype:
        raise UserError(f"The sorted sequence {edges.data} and the values {values.data} differ in type. Cast one.")
    extent, own = edges.extent(dim), dim.copy("edges")
    highest = math.inf if edges.data.is_float else np.iinfo(edges.dtype).max
    found = bind(SearchSorted(own, side), rename(mask(edges, highest, [dim]), {dim: own}), values)
    return minimum(found, extent.counts)


def scatter_add(x: Value, dim: Dim, index: Value, out: Extent) -> Value:
    """out[i] is the sum of the frames of `dim` whose index is i. An index outside `out` drops its frame."""
    _require_numbers(x)
    index = mask(broadcast(as_index(index), [x.extent(dim)]), -1, [dim])
    return bind(ScatterAdd(dim, out.dim), x, where(index < out.counts, index, -1), out.size, new=[out])


def repeat_index(times: Value, dim: Dim, out: Dim) -> Value:
    """Along `out`: each position of `dim`, so many times. Flags as `times` select positions."""
    if times.data.is_float:
        raise UserError(f"Repetitions must be integers, but these are {times.data}. Cast them to int32.")
    times = maximum(as_numbers(times), 0)
    extent = with_lengths(out, reduce(times, "sum", [dim]))
    return search_sorted(cumsum(times, dim), dim, extent.positions, "right")


def repeat(x: Value, dim: Dim, times: Value, out: Dim) -> Value:
    """Each frame so many times, which may be 0."""
    return take(x, dim, repeat_index(broadcast(times, [x.extent(dim)]), dim, out), [out])


def as_labels(x: Value, classes: Dim) -> Value:
    return view(x, replace(x.data, sparse=classes, feature=None))


def best_places(x: Value, dim: Dim, out: Extent) -> Value:
    """The places of the largest entries along `dim`, best first. -1 where a sequence has no more."""
    _require_numbers(x)
    require_real(x, "A ranking")
    extent, lowest = x.extent(dim), -math.inf if x.data.is_float else np.iinfo(x.dtype).min
    if dim.dynamic or out.dim.dynamic:
        roomy = Extent(Dim.keyed(("roomy", dim, out.dim), dim.name), maximum(extent.size, out.size))
        x, dim = shift(x, dim, roomy, 0, outside=lowest), roomy.dim
    places = bind(Ranking(dim, out.dim), x, out.size, new=[out])
    return where(out.positions < extent.counts, places, -1)
