"""Computes a value that needs neither a batch nor a model."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.graph.primitives.sources import SEED, Counter, Source
from returnn_tf.graph.program import Program
from returnn_tf.graph.value import Value


def evaluate(x: Value, seed: int) -> np.ndarray:
    def feed(op: Source) -> tf.Tensor:
        return tf.constant(seed if op == Counter(op.data, SEED) else 0, tf.int64)

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return np.asarray(session.run(lower(Program({None: x}).wires, Environment(feed))[None]))
