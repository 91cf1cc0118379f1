"""Settings of RETURNN that would change a result, and that are refused rather than ignored."""

from __future__ import annotations

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError

_IN_TRAINING = (
    "distributed_tf",
    "global_norm_tag",
    "gradient_clip_avg_norm",
    "grad_norm_to_clip_to_zero",
    "inc_seq_length",
    "maximize_grad_norm",
    "pretrain_greedy",
    "reinit_network_each_epoch",
    "reset_updater_vars_mod_step",
    "start_batch",
)
_IN_OTHER_TASKS = {
    "forward": ("forward_callback",),
    "eval": ("eval_use_train_flag", "eval_output_file_per_seq"),
}
_OFF = (None, False, "", "0", "auto", "false", "False")


def refuse_unsupported(config: Config, task: str) -> None:
    for key in _IN_TRAINING if task == "train" else _IN_OTHER_TASKS.get(task, ()):
        if config.typed_value(key) not in _OFF:
            message = f"RETURNN has the setting {key}, but it is not supported here. Remove it."
            raise UserError(message, place=Place.setting(key))
