"""One pair of a graph and a library, for swapped_library.py. It imports only TensorFlow, as RASR links only that."""

from __future__ import annotations

import sys
import zlib
from typing import Any

import numpy as np
import tensorflow as tf
from turns import Trial, serve

FEATURES = "extern_data/placeholders/data/data"


def prepare(case: dict[str, Any]) -> Trial:
    graph, library = case["files"][sys.argv[1]]
    tf.load_op_library(library)
    with tf.Graph().as_default():
        tf.compat.v1.train.import_meta_graph(graph)
        session = tf.compat.v1.Session()
        for variable in tf.compat.v1.trainable_variables():
            rng = np.random.default_rng(zlib.crc32(variable.name.encode()))
            variable.load(rng.normal(size=variable.shape) * 2 / np.sqrt(variable.shape[0]), session)
    features = np.random.default_rng(0).normal(size=(1, case["frames"], 40)).astype(np.float32)
    feeds = {f"{FEATURES}:0": features, f"{FEATURES}_dim0_size:0": [case["frames"]]}
    return Trial(lambda: session.run("output/output_batch_major:0", feeds), lambda y: np.log(y).std(), tf.__version__)


if __name__ == "__main__":
    serve(prepare)
