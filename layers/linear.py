"""Affine maps of the features."""

from __future__ import annotations

from returnn_tf.graph import ops
from returnn_tf.graph.ops.gradients import change_gradient
from returnn_tf.graph.primitives.backward import FilterGradient
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Init, Layer, layer

from .activations import activate
from .operands import input_dim


@layer("linear", "hidden", "forward")
class Linear(Layer):
    """x @ W + b, then the activation: [..., F] -> [..., n_out]. A label picks its row of W.

    Example: {"class": "linear", "from": "data", "n_out": 3, "activation": "relu"}
    """

    activation: str | None = None
    with_bias: bool = True
    forward_weights_init: Init = "glorot_uniform"
    bias_init: Init = 0.0
    use_transposed_weights: bool = False
    """Stores W as [n_out, F]."""
    grad_filter: float | None = None
    """A sequence passes no gradient through x @ W + b if the square of any of its gradient values reaches this."""

    def build(self, ctx: Context) -> Value:
        x, out = ctx.input, ctx.out_dim()
        rows = input_dim(x).copy("in") if input_dim(x) == out else input_dim(x)
        stored = (out, rows) if self.use_transposed_weights else (rows, out)
        weights = ops.transpose(ctx.parameter("W", stored, self.forward_weights_init), (rows, out))
        bias = ctx.parameter("b", [out], self.bias_init) if self.with_bias else None
        y = ops.linear(x, weights, bias)
        if self.grad_filter:
            y = change_gradient(y, FilterGradient(self.grad_filter, ctx.axes(y, y.data.own_axes)))
        return activate(ctx, y, self.activation)


@layer("softmax")
class Softmax(Linear):
    """A `linear` layer whose activation is the softmax.

    Example: {"class": "softmax", "from": "data", "target": "classes"}
    """

    activation: str | None = "softmax"
