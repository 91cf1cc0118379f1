"""Losses that compare whole sequences."""

from __future__ import annotations

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Loss, Terms, loss


@loss("edit_distance")
class EditDistanceLoss(Loss):
    """The edit distance from the target, per target label. It is an error only, and trains nothing."""

    recurrent = True
    unsupported = ("debug_print", "label_map", "ctc_decode", "output_in_log_space")

    def build(self, ctx: Context, output: Value, target: Value) -> Terms:
        if target.data.sparse is None:
            raise UserError(f"The target must be labels, but is {target.data}.")
        labels = output if output.data.feature is None else ops.reduce(output, "argmax", [output.feature])
        time = ctx.axis(target, "T")
        return Terms(
            error=ops.edit_distance(labels, ctx.axis(labels, "T"), target, time), count=target.extent(time).counts
        )
