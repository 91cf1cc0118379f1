"""Losses as layers, and the loss that takes its gradient from a layer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Built, Context, Layer, Loss, Terms, layer, loss, references
from returnn_tf.network.definition import define_loss
from returnn_tf.network.tasks import Task
from returnn_tf.tensor import Axes

from .frame_losses import same_frames, with_gradient_of


@layer("loss")
class LossLayer(Layer):
    """The terms of a loss, before they are summed: one for each frame or sequence. "LAYER/error" is the error's.

    Example: {"probs": {"class": "softmax", "from": "data", "n_out": 4},
              "output": {"class": "loss", "from": "probs", "loss_": "ce", "target_": "classes"}}
    """

    loss_: str
    target_: str | None = None
    """A key of `extern_data`, or a layer. By default the config's target."""
    loss_opts_: Mapping[str, Any] | None = None
    use_error: bool = False
    """Gives the error, not the score."""

    inputs = "separate"

    def build(self, ctx: Context) -> Task[Value | None]:
        if len(ctx.sources) != 1:
            raise UserError(f"This layer takes one source, not {len(ctx.sources)}.", option="from")
        options = define_loss(self.loss_, self.loss_opts_ or {})
        ctx.scope.record.looks_across_time |= options.recurrent
        target = self._target_name(ctx) if options.needs_target else ctx.source_names[0]
        found = {}
        for option, name in [("target_", target), *(("loss_opts_", name) for _, name in references.names_in(options))]:
            with blame(option=option):
                found[name] = yield ctx.scope.lookup(name)
            if found[name] is None:
                return None
        terms = references.resolved(options, found).build(
            ctx, options.subject(ctx, ctx.sources[0]), found[target].value
        )
        errors = None if terms.error is None else ops.cast(terms.error, "float32")
        if errors is not None:
            ctx.expose("error", errors)
        result = errors if self.use_error else terms.score
        if result is None:
            kind = "error. Remove" if self.use_error else "score. Set"
            raise UserError(f"The loss {self.loss_} has no {kind} use_error.", option="loss_")
        return result

    def _target_name(self, ctx: Context) -> str:
        extern_data = ctx.scope.compilation.extern_data
        name = self.target_ or extern_data.default_target
        return f"data:{name}" if name in extern_data.streams else name.removeprefix("layer:")


@layer("sparse_softmax_cross_entropy_with_logits")
class SparseCrossEntropy(Layer):
    """-log softmax(logits) at each label: [..., V] and [...] -> [...].

    Example: {"logits": {"class": "linear", "from": "data", "n_out": 4},
              "output": {"class": "sparse_softmax_cross_entropy_with_logits", "logits": "logits",
                         "targets": "data:classes"}}
    """

    logits: Value
    targets: Value
    axis: Axes | None = None
    """The classes of the logits. By default the axis that the labels index, or else the features."""

    inputs = "none"

    def build(self, ctx: Context) -> Value:
        logits, classes = self.logits, self.targets.data.sparse
        default: Axes = classes if classes and classes in logits.dims else "F"
        axis = ctx.axis(logits, default if self.axis is None else self.axis)
        if classes and classes.size not in (None, axis.size):
            raise UserError(f"The logits {logits.data} do not have the classes of the targets {self.targets.data}.")
        logits = ops.view(logits, replace(logits.data, feature=axis))
        targets = same_frames(self.targets, logits, f"The targets and the logits of the layer {ctx.path!r}")
        return -ops.gather(ops.softmax(logits, axis, log=True), targets, axis)


@loss("via_layer")
class ViaLayer(Loss):
    """Takes the gradient from another layer. With a `fast_bw` layer, this is full-sum training.

    The score is that layer's -log probability, per frame. For any other layer it is the squared error signal.

    Example: {"probs": {"class": "softmax", "from": "data", "n_out": 6},
              "align": {"class": "fast_bw", "from": "probs", "input_type": "prob", "align_target": "ctc",
                        "align_target_key": "labels"},
              "output": {"class": "copy", "from": "probs", "loss": "via_layer",
                         "loss_opts": {"align_layer": "align", "loss_wrt_to_act_in": "softmax"}}}
    """

    align_layer: Built | None = None
    """The error signal is the output minus this layer."""
    error_signal_layer: Built | None = None
    """This layer is the error signal."""
    loss_wrt_to_act_in: bool | Literal["softmax", "log_softmax"] = False
    """The error signal is the gradient at the softmax's input, not at its output."""

    needs_target = False
    recurrent = True

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        given = [built for built in (self.align_layer, self.error_signal_layer) if built is not None]
        if len(given) != 1:
            raise UserError("via_layer needs either align_layer or error_signal_layer.", option="loss_opts")
        if given[0].value.wire.node.loops:
            raise UserError("via_layer reads whole sequences. Move it and its layer out of the rec unit.")
        signal = same_frames(given[0].value, output, f"The layer {ctx.path!r} and the one that its loss reads")
        if set(signal.dims) != set(output.dims):
            raise UserError(f"The output {output.data} and the layer for its gradient, {signal.data}, must be alike.")
        if self.align_layer is not None:
            probabilities = ops.elementwise("exp", output) if self.loss_wrt_to_act_in == "log_softmax" else output
            # A sequence with no alignment has all zeros there, and must get no gradient.
            signal = ops.where(ops.reduce(signal, "max", [output.feature]) > 0, probabilities - signal, 0)
        own = output.data.own_axes
        pushed = ops.reduce(ops.stop_gradient(signal) * self._receiver(output), "sum", own)
        scores = given[0].parts.get("scores")
        value = -scores().value if scores else ops.reduce(signal * signal, "sum", own)
        frames = ops.count(output, [dim for dim in output.dims if dim != output.data.feature])
        return Terms(with_gradient_of(value, pushed), count=frames)

    def _receiver(self, output: Value) -> Value:
        """A signal that sums to 0 over the classes passes a log_softmax unchanged."""
        if not self.loss_wrt_to_act_in or self.loss_wrt_to_act_in == "log_softmax":
            return output
        if output.logits is None:
            raise UserError("loss_wrt_to_act_in needs a softmax layer, or a copy of one.", option="loss_opts")
        return output.logits
