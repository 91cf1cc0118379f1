"""Layers and losses that need RASR or KenLM. They have types, so `check` and exports that leave them out work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.primitives.unavailable import Unavailable
from returnn_tf.graph.value import Value, bind
from returnn_tf.network import Context, Layer, Loss, Terms, layer, loss
from returnn_tf.tensor import Axis

_NEEDS_RASR = (
    "This needs a RASR process to build its automata or lattices, which is not supported. For the CTC topology, use "
    'the loss ctc, or a fast_bw layer with the align_target "ctc". For an HMM, align with RASR and train with the '
    "loss ce. A model that RETURNN trained can still be exported, and run with the task forward."
)
_NEEDS_KENLM = (
    "This needs the KenLM library, which is not supported. For fusion, put a neural language model in its place and "
    "load that with preload_from_files, or rescore the hypotheses of the search with KenLM."
)


def from_rasr(ctx: Context, like: Value) -> Value:
    return bind(Unavailable(_NEEDS_RASR, ctx.place), like)


@loss("sprint", "fast_bw")
class RasrLoss(Loss):
    """A loss that RASR computes. A config may have it, but a task that needs its value is refused.

    Example: {"class": "softmax", "from": "data", "n_out": 4, "loss": "sprint", "loss_opts": {"sprint_opts": {}}}
    """

    sprint_opts: Mapping[str, Any]
    tdp_scale: float = 1.0

    needs_target = False
    recurrent = True

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        return Terms(from_rasr(ctx, ops.reduce(output, "sum", [output.feature])))


@layer("kenlm")
class KenLm(Layer):
    """The scores of an n-gram model. A config may have it, but a task that needs its value is refused.

    Example: {"class": "kenlm", "from": "data:classes", "lm_file": "lm.bin"}
    """

    lm_file: str | Callable[[], str]
    vocab_file: str | None = None
    vocab_unknown_label: str | None = "UNK"
    bpe_merge_symbol: str | None = None
    axis: Axis | None = None
    input_step_offset: int = 0
    dense_output: bool = False
    """Gives a score for each label that may follow."""
    debug: bool = False

    recurrent = True

    def build(self, ctx: Context) -> Value:
        x = ctx.input
        scores = ops.cast(x, "float32")
        if self.dense_output:
            if x.data.sparse is None:
                raise UserError(f"This needs labels, but its input is {x.data}.", option="dense_output")
            scores = ops.broadcast(scores, [ctx.out_dim(x.data.sparse)])
        return bind(Unavailable(_NEEDS_KENLM, ctx.place), scores)
