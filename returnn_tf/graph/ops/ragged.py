"""Cutting, joining and stretching axes, each sequence by its own length."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Literal

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.elementwise import cast, maximum, minimum, where
from returnn_tf.graph.ops.layout import concat, gather, rename, require_integers, require_one_type, shift, view
from returnn_tf.graph.ops.masking import mask
from returnn_tf.graph.primitives.arithmetic import Reduce
from returnn_tf.graph.value import Extent, Value, bind
from returnn_tf.tensor import Data, Dim

PadMode = Literal["constant", "reflect", "symmetric", "replication"]


def dim_from(dim: Dim, role: str, *key: Hashable) -> Dim:
    """A dynamic axis that follows from `dim` by a rule that Dim arithmetic cannot spell."""
    return replace(Dim.keyed((role, dim, *key), f"{role}:{dim.name}"), parent=dim.origin)


def with_lengths(dim: Dim, lengths: Value) -> Extent:
    """The extent of an axis whose lengths are computed. Those below 0 count as 0."""
    if "int" not in lengths.dtype:
        raise UserError(f"Lengths must be integers, but these are {lengths.data}. Cast them to int32.")
    lengths = mask(maximum(as_numbers(lengths), 0), 0)
    if not lengths.dims:
        return Extent(dim, lengths)
    return Extent(dim, maximum(bind(Reduce("max", lengths.dims), lengths), 0), lengths)


def as_numbers(x: Value) -> Value:
    """Labels, flags or integers of any width, as plain int32."""
    x = cast(x, "int32")
    return view(x, x.data.with_dtype("int32"))


def as_index(x: Value) -> Value:
    require_integers(x)
    return as_numbers(x)


def take(x: Value, dim: Dim, index: Value, out: Sequence[Dim], *, outside: float = 0) -> Value:
    """Gathers along `dim`. The index's axes `out` take its place, and the first of them its role."""
    taken = gather(x, index, dim, outside=outside)
    return view(taken, in_place_of(x.data, dim, out).including(taken.dims))


def in_place_of(data: Data, dim: Dim, new: Sequence[Dim]) -> Data:
    """The template with several axes for one. As time the first stands for it, and as features the last."""
    time = new[0] if new and data.time == dim else data.time
    feature = new[-1] if new and data.feature == dim else data.feature
    return replace(data, time=time, feature=feature).spliced(dim, new)


def sliced(x: Value, dim: Dim, part: slice) -> Value:
    """x[part] along `dim`, as Python slices each sequence."""
    start, stop, step = part.start, part.stop, 1 if part.step is None else part.step
    if dim.size is not None:
        kept = range(dim.size)[part]
        return shift(x, dim, dim - (dim.size - len(kept)), kept.start, step=step)
    extent, key = x.extent(dim), (start, stop, step)
    if step > 0 and (start or 0) >= 0 and (stop is None or stop < 0):
        lost = (start or 0) - (stop or 0)
        out = extent.derive((dim - lost).ceildiv_right(step), lambda n: _steps(maximum(n - lost, 0), step))
        return shift(x, dim, out, start or 0, step=step)
    if key == (None, None, -1):
        return shift(x, dim, extent, extent.counts - 1, step=-1)

    def bound(given: int | None, default: Value) -> Value:
        low, high = (0, extent.counts) if step > 0 else (-1, extent.counts - 1)
        return default if given is None else minimum(maximum(given if given >= 0 else extent.counts + given, low), high)

    n = extent.counts
    first, last = (bound(start, n * 0), bound(stop, n)) if step > 0 else (bound(start, n - 1), bound(stop, n * 0 - 1))
    lengths = _steps(last - first if step > 0 else first - last, abs(step))
    return shift(x, dim, with_lengths(dim_from(dim, "slice", *key), lengths), first, step=step)


def _steps(distance: Value, step: int) -> Value:
    return distance if step == 1 else (distance + step - 1) // step


def padded(x: Value, dim: Dim, before: int, after: int, mode: PadMode = "constant", value: float = 0) -> Value:
    """Adds frames at both ends of each sequence."""
    extent = x.extent(dim)
    out = extent.derive(dim + (before + after), lambda n: n + (before + after))
    if mode == "constant":
        result = shift(x, dim, out, -before, outside=value)
        return result if math.isfinite(value) else mask(result, 0)
    at, n = out.positions - before, extent.counts
    if mode == "replication":
        index = minimum(maximum(at, 0), n - 1)
    else:
        repeats_edge = int(mode == "symmetric")
        period = maximum(2 * (n - 1 + repeats_edge), 1)
        index = minimum(at % period, period - repeats_edge - at % period)
    return take(x, dim, index, [out.dim])


def joined(parts: Sequence[tuple[Value, Dim]]) -> tuple[Value, Dim]:
    """Each part starts right after the last real position of the one before. The other axes broadcast."""
    dims = [dim for _, dim in parts]
    if not any(dim.dynamic for dim in dims):
        return concat(parts), functools.reduce(operator.add, dims)
    require_one_type(x for x, _ in parts)
    dynamic, fixed = [x.extent(dim) for x, dim in parts if dim.dynamic], sum(dim.size or 0 for dim in dims)
    total = functools.reduce(operator.add, [extent.dim for extent in dynamic]) + fixed
    ends = list(itertools.accumulate(x.extent(dim).counts for x, dim in parts))
    out = dynamic[0].derive(total, lambda n: n + fixed) if len(dynamic) == 1 else with_lengths(total, ends[-1])
    result = shift(*parts[0], out, 0)
    for i, (x, dim) in enumerate(parts[1:]):
        start = -ends[i] if any(dim.dynamic for dim in dims[: i + 1]) else -sum(map(int, dims[: i + 1]))
        result = where(out.positions < ends[i], result, shift(x, dim, out, start))
    return result, total


def named(x: Value, dim: Dim, wanted: Dim | None) -> Value:
    """Gives an axis the Dim tag that the config has for it, if any. A dynamic tag also fits a fixed size."""
    if wanted is None:
        return x
    if wanted.dynamic and not dim.dynamic:
        return shift(x, dim, Extent(wanted, x.extent(dim).size), 0)
    return rename(x, {dim: wanted})
