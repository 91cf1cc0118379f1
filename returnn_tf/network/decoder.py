"""A network's rec layer, for a decoder that runs its steps."""

from __future__ import annotations

from returnn_tf.config import Config
from returnn_tf.graph.stepwise import Decoder, split_loop
from returnn_tf.network.compiler import Network, compile_network
from returnn_tf.network.layer import Mode


def compile_decoder(config: Config, layer: str) -> tuple[Network, Decoder]:
    """The network holds that layer, and what it reads."""
    network = compile_network(config, Mode(search=True, stepwise=layer), outputs=[layer])
    return network, split_loop(network.layers[layer].value.wire, layer)
