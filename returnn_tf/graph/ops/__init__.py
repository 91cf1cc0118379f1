"""The operations that layers are written in. They mask padding and follow beams, so that layers need not."""

from returnn_tf.graph.ops.beams import Candidates, best_hypothesis, start_beam
from returnn_tf.graph.ops.elementwise import (
    cast,
    elementwise,
    log_probabilities,
    maximum,
    minimum,
    safe_log,
    stop_gradient,
    where,
)
from returnn_tf.graph.ops.layout import (
    broadcast,
    concat,
    fill,
    gather,
    match_dim,
    merge,
    positions,
    rename,
    reverse,
    shift,
    split,
    squeeze,
    squeeze_ones,
    time_major,
    transpose,
    view,
    zeros_like,
)
from returnn_tf.graph.ops.masking import all_of, mask, valid
from returnn_tf.graph.ops.reductions import count, dot, linear, moments, reduce, softmax, standardize, top_k
from returnn_tf.graph.ops.sequences import (
    compress,
    edit_distance,
    grid_lstm,
    grid_lstm_row,
    last_frame,
    lstm,
    lstm_step,
    spread,
)
from returnn_tf.graph.ops.windows import Window, convolve, pool
from returnn_tf.graph.value import constant
