"""Training a softmax over many classes on a sample of them."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops.elementwise import NO_WEIGHT
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Loss, Terms, loss
from returnn_tf.tensor import Dim

from .frame_losses import beside, frame_errors
from .linear import Linear


@loss("sampling_loss")
class SamplingLoss(Loss):
    """A sampled softmax or noise-contrastive estimation, for a `softmax` or `linear` layer with many classes.

    Each batch draws one sample of distinct classes. The error is that of `ce`, over all classes.

    Example: {"class": "softmax", "from": "data", "target": "classes", "use_transposed_weights": True,
              "loss": "sampling_loss", "loss_opts": {"num_sampled": 2}}
    """

    num_sampled: int = 128
    sampler: Literal["log_uniform", "uniform", "learned_unigram"] = "log_uniform"
    """"log_uniform" expects the classes in order of falling frequency. "learned_unigram" is not supported."""
    nce_loss: bool = False
    nce_log_norm_term: float = 0.0
    """With `nce_loss`: is subtracted from all logits."""
    remove_accidental_hits: bool | None = None
    """Leaves a frame's own label out of its sample. By default, unless `nce_loss` is set."""
    use_full_softmax: bool = False
    """Draws no sample, and gives the cross-entropy."""
    num_splits: int = 1
    """Only 1 is supported."""

    unsupported = ("sampler_args",)

    def subject(self, ctx: Context, output: Value) -> Value:
        if not isinstance(ctx.definition.layer, Linear) or ctx.input.data.sparse:
            raise UserError("sampling_loss must be the loss of a softmax or linear layer that reads features.")
        return ctx.input

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        x, classes = output, ctx.out_dim()
        features = next(dim for dim in ctx.parameters["W"].dims if dim != classes)
        x = ops.rename(x, {x.feature: features})
        weights, bias = ops.transpose(ctx.parameters["W"], (features, classes)), ctx.parameters.get("b")
        logits = ops.linear(x, weights, bias)
        labels = beside(ctx, logits, target)
        if labels.data.sparse is None:
            raise UserError(f"The target must be labels, but is {target.data}.", option="target")
        errors = frame_errors(logits, labels)
        if self.use_full_softmax:
            return Terms(-ops.gather(ops.log_probabilities(logits, "logits"), labels, classes), errors)

        sample, log_chances = self._draw(ctx, classes)
        offsets = -log_chances if bias is None else bias - log_chances
        own = ops.dot(x, ops.gather(weights, labels, classes), [features]) + ops.gather(offsets, labels, classes)
        others = ops.linear(x, ops.gather(weights, sample, classes), ops.gather(offsets, sample, classes))
        if not self.nce_loss if self.remove_accidental_hits is None else self.remove_accidental_hits:
            others = ops.where(ops.elementwise("equal", sample, labels), NO_WEIGHT, others)
        if not self.nce_loss:
            return Terms(_softplus(ops.reduce(others, "logsumexp", sample.dims) - own), errors)
        noise = ops.reduce(_softplus(others - self.nce_log_norm_term), "sum", sample.dims)
        return Terms(_softplus(self.nce_log_norm_term - own) + noise, errors)

    def _draw(self, ctx: Context, classes: Dim) -> tuple[Value, Value]:
        """Distinct classes, and for every class the logarithm of its chance to be among them.

        Each class arrives after an exponential time at the rate of its probability, and the first ones are taken.
        """
        size = int(classes)
        if self.sampler == "learned_unigram" or self.num_splits != 1:
            shown = "learned_unigram" if self.num_splits == 1 else "num_splits"
            raise UserError(f"RETURNN has {shown}, but it is not supported here. Remove it.", option="loss_opts")
        if not 0 < self.num_sampled <= size:
            raise UserError(f"num_sampled is {self.num_sampled}, but must be 1 to {size}.", option="loss_opts")
        log_uniform = np.log1p(1 / np.arange(1, size + 1)) / math.log(size + 1)
        rates = ops.constant(log_uniform if self.sampler == "log_uniform" else 1 / size, [classes])
        earliness = ops.safe_log(ctx.random([classes], each_step=False)) / rates
        firsts, sample = ops.top_k(earliness, classes, ctx.dim("sample", self.num_sampled))
        chances = -ops.elementwise("expm1", rates * ops.reduce(firsts, "min", firsts.dims))
        return sample, ops.safe_log(chances)


def _softplus(x: Value) -> Value:
    return ops.elementwise("softplus", x)
