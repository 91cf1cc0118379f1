"""What a loss class is, and how its terms become the scores of a batch."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, TypeVar

from typing_extensions import dataclass_transform

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.value import Value, constant
from returnn_tf.network.enclosing import BRANCH
from returnn_tf.network.registry import Registry
from returnn_tf.tensor import Dim

if TYPE_CHECKING:
    from returnn_tf.network.context import Context

C = TypeVar("C", bound=type)


@dataclass(frozen=True)
class Terms:
    """Values to be summed over all their real positions. The sums are reported over the sum of `count`."""

    score: Value | None = None  # what training minimises
    error: Value | None = None  # only reported
    count: Value | None = None  # by default, the number of positions of the score, or else of the error


@dataclass(frozen=True, kw_only=True)
class Loss:
    """A dataclass of the options in `loss_opts`, with one `build`. It always sees whole sequences."""

    scale: float = 1.0
    """A factor in the objective. It is not in the reported score."""
    use_normalized_loss: bool = False
    """Train on the batch's mean, not on its sum."""
    custom_norm_factor: float | None = None
    """Normalise by multiplying with this."""
    custom_inv_norm_factor: Value | None = None
    """Normalise by the sum of this layer."""
    use_flatten_frames: bool = True
    """Has no effect: padding never counts."""

    needs_target: ClassVar[bool] = True
    takes_beam: ClassVar[bool] = False  # most others are left out where their layer has a beam
    recurrent: ClassVar[bool] = False
    unsupported: ClassVar[Collection[str]] = ()

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        """A loss that needs no target gets the output twice."""
        raise NotImplementedError

    def counts_under_a_beam(self, ctx: Context) -> bool:
        """In a search that is part of training, so does any loss without a target."""
        return self.takes_beam or (ctx.mode.score and not self.needs_target)

    def subject(self, ctx: Context, output: Value) -> Value:
        """What `build` gets as the output. In a loop, this is called for the step, and its result is stacked."""
        return output

    def out_dim(self, target: Dim) -> Dim:
        """The size of a layer with this loss that states none."""
        return target


LOSSES: Registry[Loss] = Registry("loss")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def loss(*names: str) -> Callable[[C], C]:
    """Registers a Loss under the names that a layer may give as its "loss"."""
    return LOSSES.register(*names)


@dataclass(frozen=True)
class LossUse:
    ctx: Context
    loss: Loss
    output: Value
    target: Value


@dataclass(frozen=True)
class Score:
    """One layer's loss on a batch, as scalars."""

    layer: str
    score: Value | None
    error: Value | None
    count: Value
    objective: Value | None
    path: str  # of the layer, as messages name it
    loss: str
    is_mean: bool  # whether the objective is divided by `count`, and so does not add up over batches


def total(x: Value) -> Value:
    masked = bare(ops.mask(ops.cast(x, "float32"), 0, x.dims))
    return ops.reduce(masked, "sum", masked.dims)


def summarize(use: LossUse) -> Score:
    options, shared = use.loss, use.ctx.shared
    terms = options.build(use.ctx, use.output, use.target)
    positions = terms.error if terms.score is None else terms.score
    assert positions is not None
    if options.custom_norm_factor is not None:
        if not options.custom_norm_factor > 0:
            raise UserError(
                f"custom_norm_factor must be above 0, not {options.custom_norm_factor}.", option="loss_opts"
            )
        count = constant(1 / options.custom_norm_factor)
    elif options.custom_inv_norm_factor is not None:
        count = total(options.custom_inv_norm_factor)
    else:
        count = total(ops.count(positions, positions.dims) if terms.count is None else terms.count)
    score, error = (None if x is None else total(x) for x in (terms.score, terms.error))
    objective, weight = None, options.scale * (1 if shared.loss_scale is None else shared.loss_scale)
    if score is not None and weight:
        objective = score * weight / ops.maximum(count, 1e-20) if options.use_normalized_loss else score * weight
    name = (use.ctx.scope.score_prefix + use.ctx.name).strip(BRANCH)
    is_mean = options.use_normalized_loss and options.custom_norm_factor is None
    return Score(name, score, error, count, objective, use.ctx.path, str(shared.loss), is_mean)
