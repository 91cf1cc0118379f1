"""Refuses what cannot be computed."""

from __future__ import annotations

from returnn_tf.backend.tensor import Named
from returnn_tf.backend.walk import Environment, lowering
from returnn_tf.graph.primitives.unavailable import Unavailable


@lowering(Unavailable)
def _unavailable(op: Unavailable, _: Environment, x: Named) -> Named:
    raise op.refusal()
