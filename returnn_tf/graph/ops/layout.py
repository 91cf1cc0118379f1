"""Naming, adding, joining and indexing axes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from returnn_tf.errors import UserError
from returnn_tf.graph.ops.elementwise import maximum, minimum, where
from returnn_tf.graph.ops.masking import mask
from returnn_tf.graph.primitives.arithmetic import RequireEqual
from returnn_tf.graph.primitives.layout import Broadcast, Concat, Gather, Merge, Rename, Slice, Split, View
from returnn_tf.graph.value import Extent, Value, bind, constant
from returnn_tf.tensor import Data, Dim


def view(x: Value, data: Data) -> Value:
    """The same tensor under another template, with the same axes."""
    if data == x.data:
        return x
    y = bind(View(data), x)
    return replace(y, logits=x.logits, is_log_softmax=x.is_log_softmax) if data.feature == x.data.feature else y


def transpose(x: Value, order: Iterable[Dim]) -> Value:
    """Changes the order that axis strings and config code see. It costs nothing."""
    return view(x, x.data.with_dims(order).including(x.dims))


def time_major(x: Value) -> Value:
    return transpose(x, sorted(x.dims, key=lambda dim: dim != x.data.time))


def rename(x: Value, names: Mapping[Dim, Dim | Extent]) -> Value:
    """Calls axes by other Dims. They keep their lengths, unless an Extent of the same size brings others."""
    new = {
        old: to if isinstance(to, Extent) else replace(x.extent(old), dim=to) for old, to in names.items() if to != old
    }
    for old, extent in new.items():
        if old.size != extent.dim.size:
            raise UserError(f"The axis {old} of {x.data} cannot become {extent.dim}, as their sizes differ.")
    if not new:
        return x
    nested = [  # axes whose lengths vary along one that is renamed
        replace(extent, lengths=rename(extent.lengths, {old: new[old] for old in extent.lengths.dims if old in new}))
        for dim, extent in x.extents.items()
        if dim not in new and extent.lengths is not None and new.keys() & set(extent.lengths.dims)
    ]
    renamed = bind(Rename(tuple((old, extent.dim) for old, extent in new.items())), x, new=[*new.values(), *nested])
    logits = None if x.logits is None else rename(x.logits, names)
    return replace(renamed, logits=logits, is_log_softmax=x.is_log_softmax)


def match_dim(x: Value, dim: Dim, other: Extent, what: str) -> Value:
    """Takes `dim` to be the other axis, and checks at run time that their lengths are equal.

    `what` starts the message: it names the two sides, x first.
    """
    if dim == other.dim:
        return x
    if not (dim.dynamic or other.dim.dynamic):
        return rename(x, {dim: other.dim})
    message = f"{what} must have the same length, but have {{}} and {{}}"
    checked = bind(RequireEqual(message), x, x.extent(dim).counts, other.counts)
    return bind(Slice(dim, other.dim), checked, other.size, new=[other])


def broadcast(x: Value, extents: Iterable[Extent | Dim]) -> Value:
    """Repeats x along the axes that it lacks."""
    new = list({extent.dim: extent for extent in map(Extent.of, extents) if extent.dim not in x.dims}.values())
    return bind(Broadcast(tuple(e.dim for e in new)), x, *(e.size for e in new), new=new) if new else x


def fill(value: float, extents: Iterable[Extent | Dim], dtype: str = "float32") -> Value:
    new = [Extent.of(extent) for extent in extents]
    return view(broadcast(constant(value, dtype=dtype), new), Data.of([extent.dim for extent in new], dtype))


def positions(extent: Extent | Dim) -> Value:
    return Extent.of(extent).positions


def concat(parts: Sequence[tuple[Value, Dim]], out: Dim | None = None) -> Value:
    """Joins static axes. The other axes broadcast."""
    dims = tuple(dim for _, dim in parts)
    total = functools.reduce(operator.add, dims)
    if out is not None and out.size != int(total):
        raise UserError(f"The joined axes {list(dims)} have {total.size} entries, but {out} was asked for.")
    require_one_type(x for x, _ in parts)
    return bind(Concat(dims, out or total), *(x for x, _ in parts))


def require_one_type(parts: Iterable[Value]) -> None:
    if len(dtypes := {x.dtype for x in parts}) > 1:
        raise UserError(f"Inputs of the types {' and '.join(sorted(dtypes))} cannot be joined. Cast them to one.")


def require_integers(index: Value) -> None:
    if "int" not in index.dtype:
        raise UserError(f"This needs integers, not {index.data}. Cast it to int32.")


def gather(x: Value, index: Value, dim: Dim, *, outside: float | None = None) -> Value:
    """x at that index of `dim`. An index outside the sequence gives `outside`; without that, it must not occur."""
    require_integers(index)
    if outside is None:
        return bind(Gather(dim), x, mask(index, 0))
    extent = x.extent(dim)
    clipped = maximum(minimum(index, extent.size - 1), 0)
    return where((index >= 0) & (index < extent.counts), bind(Gather(dim), x, clipped), outside)


def shift(x: Value, dim: Dim, out: Extent | Dim, start: Value | int, *, step: int = 1, outside: float = 0) -> Value:
    """out[i] = x[start + i * step], or `outside` where that is not in the sequence. So it slices and pads."""
    out = Extent.of(out)
    if isinstance(start, Value) or step < 0:
        if out.dim == dim:
            x, dim = rename(x, {dim: dim.copy("unshifted")}), dim.copy("unshifted")
        shifted = gather(x, start + out.positions * step, dim, outside=outside)
        return view(shifted, x.data.renamed({dim: out.dim}).including(shifted.dims))
    return bind(Slice(dim, out.dim, start, step, outside), mask(x, outside, [dim]), out.size, new=[out])


def merge(x: Value, dims: Sequence[Dim], out: Dim | None = None) -> Value:
    """Flattens axes, the last running fastest. Only the first may be dynamic."""
    first, *rest = dims
    factor = functools.reduce(operator.mul, map(int, rest), 1)
    out = out or functools.reduce(operator.mul, dims)
    if not first.dynamic and out.size != int(first) * factor:
        raise UserError(f"The axes {list(dims)} have {int(first) * factor} entries, but {out} was asked for.")
    return bind(Merge(tuple(dims), out), x, new=[x.extent(first).derive(out, lambda n: n * factor)])


def split(x: Value, dim: Dim, into: Sequence[Extent | Dim]) -> Value:
    """The inverse of `merge`. The sizes must multiply to that of `dim`."""
    outs = [Extent.of(extent) for extent in into]
    if not dim.dynamic and functools.reduce(operator.mul, (int(e.dim) for e in outs), 1) != dim.size:
        raise UserError(f"The axis {dim} of {x.data} does not split into {[extent.dim for extent in outs]}.")
    return bind(Split(dim, tuple(e.dim for e in outs)), x, *(e.size for e in outs), new=outs)


def squeeze(x: Value, dim: Dim) -> Value:
    if dim.size != 1:
        raise UserError(f"Only an axis of size 1 can be removed, not {dim} of {x.data}.")
    return bind(Split(dim, ()), x)


def squeeze_ones(x: Value, but: Collection[Dim] = ()) -> Value:
    return functools.reduce(squeeze, [dim for dim in x.data.own_axes if dim.size == 1 and dim not in but], x)


def zeros_like(x: Value) -> Value:
    """With no beam, and without needing x itself."""
    return view(fill(0, map(x.extent, x.data.axes), x.dtype), replace(x.data, dims=x.data.axes))


def reverse(x: Value, dim: Dim) -> Value:
    """Each sequence backwards, within its own length."""
    return shift(x, dim, x.extent(dim), x.extent(dim).counts - 1, step=-1)
