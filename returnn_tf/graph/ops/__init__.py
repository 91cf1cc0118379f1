"""The operations that layers are written in. They mask padding and follow beams, so that layers need not."""

from returnn_tf.graph.ops.beams import best_hypothesis, extend_beam, start_beam
from returnn_tf.graph.ops.elementwise import cast, elementwise, log_probabilities, maximum, minimum, safe_log, where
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
    transpose,
    view,
    zeros_like,
)
from returnn_tf.graph.ops.masking import all_of, mask, valid
from returnn_tf.graph.ops.reductions import count, dot, linear, reduce, softmax, top_k
from returnn_tf.graph.ops.sequences import edit_distance, last_frame, lstm, lstm_step
from returnn_tf.graph.ops.windows import Window, convolve, pool
from returnn_tf.graph.value import constant
