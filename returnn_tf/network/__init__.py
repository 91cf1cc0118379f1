"""From a network dict to the typed graph. What a layer or a loss of one's own needs is exported here."""

from returnn_tf.network.behavior import Change
from returnn_tf.network.compiler import Network, compile_network
from returnn_tf.network.context import Context
from returnn_tf.network.initializers import Init
from returnn_tf.network.layer import Built, Layer, Mode, layer
from returnn_tf.network.loss import Loss, Terms, loss

__all__ = [
    "Built",
    "Change",
    "Context",
    "Init",
    "Layer",
    "Loss",
    "Mode",
    "Network",
    "Terms",
    "compile_network",
    "layer",
    "loss",
]
