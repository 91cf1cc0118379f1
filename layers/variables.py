"""Layers that are parameters."""

from __future__ import annotations

from collections.abc import Sequence

from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Init, Layer, layer
from returnn_tf.tensor import Dim


@layer("variable")
class Variable(Layer):
    """A parameter, named after the layer."""

    shape: Sequence[int | Dim]
    init: Init = 0.0

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        dims = [size if isinstance(size, Dim) else ctx.dim(f"axis{i}", size) for i, size in enumerate(self.shape)]
        return ctx.parameter(ctx.name, dims, self.init)
