"""The two-dimensional LSTM. The places on a diagonal need only the diagonal before, so they are computed together."""

from __future__ import annotations

import tensorflow as tf

from returnn_tf.backend.lowerings.sequences import Rows
from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.sequences import GridLstm, GridLstmRow
from returnn_tf.tensor import Dim

_ROW = Dim.keyed("the one row of a step", "row", 1)


@lowering(GridLstm)
def _grid_lstm(
    op: GridLstm, _: Environment, x: Named, above: Named, left: Named, h: Named, c: Named, valid: Named
) -> list[Named]:
    batch = Rows([x, h, c, valid], op.rows, op.columns, op.gates, op.hidden)
    weights = tf.concat([w.laid_out((op.hidden, op.gates)) for w in (above, left)], 0)
    place = (op.rows, op.columns)
    first = [batch.flat(part, op.columns, op.hidden) for part in (h, c)]
    states = _sweep(batch.flat(x, *place, op.gates), weights, tf.concat(first, -1), batch.flat(valid, *place))
    return [batch.named(part, *place, op.hidden) for part in tf.split(states, 2, -1)]


@lowering(GridLstmRow)
def _grid_lstm_row(
    op: GridLstmRow, environment: Environment, x: Named, above: Named, left: Named, valid: Named, h: Named, c: Named
) -> list[Named]:
    grid = GridLstm(_ROW, op.columns, op.gates, op.hidden)
    parts = _grid_lstm(grid, environment, x.expanded((_ROW, *x.dims)), above, left, h, c, valid)
    return [Named(tf.squeeze(part.tensor, part.axis(_ROW)), part.others(_ROW)) for part in parts]


def _sweep(x: tf.Tensor, weights: tf.Tensor, top: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """x [B, R, C, 5n], top [B, C, 2n] and valid [B, R, C] -> h and c side by side, [B, R, C, 2n]."""
    # A margin of one place that is not valid, as TensorFlow fails to differentiate gathering from nothing.
    x, real = (tf.pad(grid, [(0, 0), (0, 1), (0, 1), (0, 0)]) for grid in (x, tf.cast(valid, x.dtype)[..., None]))
    rows, columns = tf.shape(x)[1], tf.shape(x)[2]
    diagonals = rows + columns - 1
    size = top.shape[-1] // 2

    def step(states: tf.Tensor, inputs: tuple[tf.Tensor, ...]) -> tf.Tensor:
        terms, real, from_top = inputs
        upper = tf.concat([from_top[:, None], states], 1)[:, :-1]
        terms += tf.tensordot(tf.concat([upper[..., :size], states[..., :size]], -1), weights, 1)
        write, forget, mix, read = tf.split(tf.sigmoid(terms[..., : 4 * size]), 4, -1)
        c = forget * (mix * states[..., size:] + (1 - mix) * upper[..., size:]) + write * tf.tanh(
            terms[..., 4 * size :]
        )
        return tf.ensure_shape(tf.concat([read * tf.tanh(c), c], -1) * real, states.shape)

    top = tf.transpose(tf.pad(top, [(0, 0), (0, diagonals), (0, 0)])[:, :diagonals], [1, 0, 2])
    start = tf.zeros([tf.shape(x)[0], rows, 2 * size])
    swept = tf.scan(step, (_skewed(x, diagonals), _skewed(real, diagonals), top), start)
    on_diagonal = tf.range(rows)[:, None] + tf.range(columns)
    return tf.transpose(tf.gather(tf.transpose(swept, [2, 0, 1, 3]), on_diagonal, batch_dims=1), [2, 0, 1, 3])[
        :, :-1, :-1
    ]


def _skewed(grid: tf.Tensor, diagonals: tf.Tensor) -> tf.Tensor:
    """[B, R, C, F] -> [diagonal, B, R, F]. Where a diagonal lies outside the grid, it has the margin's zeros."""
    rows, columns = tf.shape(grid)[1], tf.shape(grid)[2]
    column = tf.range(diagonals) - tf.range(rows)[:, None]
    column = tf.where((column >= 0) & (column < columns), column, columns - 1)
    return tf.transpose(tf.gather(tf.transpose(grid, [1, 2, 0, 3]), column, batch_dims=1), [1, 2, 0, 3])
