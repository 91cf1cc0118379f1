"""Lowerings of the primitives that find positions, or write to them."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.backend.tensor import Named, joint_order, ungrouped
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.indexing import Ranking, ScatterAdd, SearchSorted


@lowering(SearchSorted)
def _search_sorted(op: SearchSorted, _: Environment, edges: Named, values: Named) -> Named:
    rows = edges.others(op.dim)
    groups = (rows, values.others(*rows))
    values = values.expanded((*rows, *groups[1]), edges)
    search = tf.raw_ops.LowerBound if op.side == "left" else tf.raw_ops.UpperBound
    found = search(sorted_inputs=edges.grouped(rows, (op.dim,)), values=values.grouped(*groups))
    return ungrouped(found, groups, values)


@lowering(ScatterAdd)
def _scatter_add(op: ScatterAdd, _: Environment, x: Named, index: Named, size: Named) -> Named:
    order = joint_order([x, index])
    rows = tuple(dim for dim in order if dim in index.dims and dim != op.dim)
    rest = tuple(dim for dim in order if dim not in (*rows, op.dim))
    x = x.expanded((*rows, op.dim, *rest), index)
    places, width = index.expanded((*rows, op.dim), x).grouped(rows, (op.dim,)), size.as_size(op.out)
    count = tf.shape(places)[0]
    segments = tf.where((places >= 0) & (places < width), places + width * tf.range(count)[:, None], -1)
    sums = tf.math.unsorted_segment_sum(x.grouped(rows, (op.dim,), rest), segments, count * width)
    return Named(tf.reshape(sums, [*x.sizes(rows), width, *x.sizes(rest)]), (*rows, op.out, *rest))


@lowering(Ranking)
def _ranking(op: Ranking, _: Environment, x: Named, size: Named) -> Named:
    rest = x.others(op.dim)
    return Named(tf.math.top_k(x.laid_out((*rest, op.dim)), size.as_size(op.out)).indices, (*rest, op.out))
