"""Merging axes of any kind into one, and splitting them again. The merged axis holds no padding between its entries.

An axis that takes in the batch is a batch axis of its own, with one row for each real entry.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.elementwise import maximum, where
from returnn_tf.graph.ops.indexing import cumsum, repeat_index
from returnn_tf.graph.ops.layout import broadcast, gather, match_dim, merge, rename, shift, split, view
from returnn_tf.graph.ops.masking import all_of, valid
from returnn_tf.graph.ops.ragged import as_numbers, in_place_of, take
from returnn_tf.graph.primitives.layout import Merge
from returnn_tf.graph.primitives.sources import SizeOf
from returnn_tf.graph.value import Extent, Value, bind, constant
from returnn_tf.tensor import Dim


@dataclass(frozen=True, eq=False, kw_only=True)
class Packed(Extent):
    """The extent of a merged axis, which knows how to undo the merge."""

    parts: tuple[Extent, ...]
    places: Value  # along the parts: where each entry went, or -1
    inner: Mapping[Dim, Extent] = field(default_factory=dict)  # other axes, whose lengths were packed too, as they were


def merged(x: Value, dims: Sequence[Dim]) -> tuple[Value, Dim]:
    """Flattens the axes, the last running fastest."""
    if not any(dim.is_batch for dim in dims) and not any(dim.dynamic for dim in dims[1:]):
        out = functools.reduce(operator.mul, dims)
        return merge(x, dims, out), out
    name = "*".join(dim.name for dim in dims)
    out = Dim.keyed(("merged", *dims), name, kind="batch" if any(dim.is_batch for dim in dims) else "spatial")
    return pack(x, dims, out), out


def pack(x: Value, dims: Sequence[Dim], out: Dim, chosen: Value | None = None) -> Value:
    """The real entries of `dims`, or those of them that are `chosen`, in a row along `out`."""
    parts = tuple(map(x.extent, dims))
    real = all_of([valid(x, dims), chosen])
    real = broadcast(constant(True) if real is None else real, parts)
    flat = Dim.keyed(("flat", out), out.name)
    flags = _flatten(as_numbers(real), dims, flat)
    index = repeat_index(flags, flat, out)
    places = where(real, split(cumsum(flags, flat) - 1, flat, _padded(real, parts)), -1)

    inner = {
        Dim.keyed((out, dim), dim.name): extent
        for dim, extent in x.extents.items()
        if dim not in dims and extent.lengths is not None and set(extent.lengths.dims) & set(dims)
    }
    whole = index.extent(out)
    extent = Packed(out, whole.size, whole.lengths, parts=parts, places=places, inner=inner)
    index = replace(index, extents={**index.extents, out: extent})

    def packed(value: Value) -> Value:
        return take(_flatten(broadcast(value, parts), dims, flat), flat, index, [out])

    y = packed(rename(x, {old.dim: Extent(dim, old.size, packed(old.counts)) for dim, old in inner.items()}))
    if out.is_batch:
        return view(y, replace(y.data, time=None if y.data.time == out else y.data.time).with_dims(y.dims))
    return y


def unpack(x: Value, dim: Dim) -> Value:
    """The inverse of `pack`. Entries that were not chosen are 0."""
    extent = x.extent(dim)
    if not isinstance(extent, Packed):
        raise UserError(f"The axis {dim} of {x.data} does not come from merging axes, so it cannot be taken apart.")
    names: dict[Dim, Extent] = {}
    for other, own in x.extents.items():
        if other in extent.inner:
            names[other] = extent.inner[other]
        elif own.lengths is not None and dim in own.lengths.dims:
            lengths = gather(own.lengths, extent.places, dim, outside=0)
            names[other] = Extent(Dim.keyed(("unpacked", other), other.name), own.size, lengths)
    x = rename(x, names)
    y = gather(x, extent.places, dim, outside=0)
    y = replace(y, extents={**y.extents, **{part.dim: part for part in extent.parts if part.dim.dynamic}})
    return view(y, replace(x.data, time=None).spliced(dim, [part.dim for part in extent.parts]).including(y.dims))


def unpack_rows(x: Value) -> Value:
    """Back to one row for each sequence, if the rows are packed ones."""
    while packed := [dim for dim, extent in x.extents.items() if dim.is_batch and isinstance(extent, Packed)]:
        x = unpack(x, packed[0])
    return x


def _flatten(x: Value, dims: Sequence[Dim], out: Dim) -> Value:
    """With the padding."""
    size = functools.reduce(operator.mul, (bind(SizeOf(dim), x) for dim in dims))
    return bind(Merge(tuple(dims), out), x, new=[Extent(out, size)])


def _padded(x: Value, extents: Sequence[Extent]) -> list[Extent]:
    return [replace(extent, size=bind(SizeOf(extent.dim), x)) for extent in extents]


def unflatten(x: Value, dim: Dim, into: Sequence[Extent]) -> Value:
    """Reads each sequence as a grid with these extents, the last running fastest."""
    index = into[0].positions
    for extent in into[1:]:
        index = index * extent.counts + extent.positions
    return take(x, dim, index, [extent.dim for extent in into])


def split_dynamic(x: Value, dim: Dim, into: Sequence[Dim], pad_value: float | None) -> Value:
    """Splits into one dynamic axis and static ones. Without a `pad_value`, each length must be a multiple of those."""
    (rest,) = (part for part in into if part.dynamic)
    extent, factor = x.extent(dim), math.prod(part.size for part in into if part.size is not None)
    groups = extent.derive(rest, lambda n: (n + factor - 1) // factor)
    whole = groups.derive(Dim.keyed(("whole groups", dim, factor), dim.name), lambda n: maximum(n, 0) * factor)
    if pad_value is None:
        y = match_dim(x, dim, whole, f"The axis {dim.name} and its groups of {factor}")
    else:
        y = shift(x, dim, whole, 0, outside=pad_value)
    extents = [groups if part == rest else Extent.of(part) for part in into]
    y = split(y, whole.dim, extents) if rest == into[0] else unflatten(y, whole.dim, extents)
    data = in_place_of(x.data, dim, into)
    return view(y, replace(data, time=rest if x.data.time == dim else data.time))
