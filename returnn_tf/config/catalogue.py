"""Every top-level setting that we know. docs/settings.md is generated from this, and tests hold it to the code."""

from __future__ import annotations

from typing import Any, NamedTuple


class Setting(NamedTuple):
    name: str
    default: Any  # None if there is none, or if the meaning tells it
    meaning: str  # Markdown, with links from docs/


def _rows(*rows: tuple[str, Any, str]) -> list[Setting]:
    return [Setting(*row) for row in rows]


_RUN = _rows(
    ("task", "train", "What a run does: [the tasks](training.md#tasks)"),
    ("random_seed", 42, "For initial values, dropout and all other draws of the network"),
    ("log", None, "A file, or a list of files, to which the log is appended too"),
    ("log_verbosity", 3, "0 shows only warnings, 1 to 3 add progress and results, 4 and 5 add details"),
    ("tf_log_dir", None, "The folder for TensorBoard, if not `MODEL.tensorboard`. An explicit `None` turns it off"),
    ("backend", "tensorflow", 'Or `"tensorflow-net-dict"`, which is the same. Any other is refused'),
)
_NETWORK = _rows(
    ("network", None, "The [layers](layers.md), by name"),
    ("behavior_version", 0, "Which of RETURNN's defaults and restrictions apply, up to 30"),
    ("extern_data", None, "The [streams](tutorial.md#the-config) that the network reads, by key"),
    ("num_outputs", None, "The older `extern_data`: `{key: (dim, rank)}`, or the number of the target's classes"),
    ("num_inputs", None, "The size of the input, if those two do not declare it"),
    ("sparse_input", False, "The input of `num_inputs` holds labels"),
    ("default_input", "data", "The key of the input"),
    ("target", "classes", "The key of the target, for a loss that names none"),
    ("optimize_move_layers_out", True, "For rec layers that do not set [that option](layers.md#rec)"),
    ("param_dropout", 0, "For layers that do not set [that option](layers.md#shared-options)"),
    ("param_dropout_min_ndim", 0, "The same"),
    ("param_variational_noise", 0, "The same"),
    ("search_train_network_layers", None, "Layers that also [search](rec-layer.md#search) in training and scoring"),
)
_STAGES = _rows(
    ("get_network", None, "A function that gives [each epoch's net](training.md#nets-that-change)"),
    ("pretrain", None, '`"default"`, or a dict of [options](training.md#nets-that-change)'),
    ("pretrain_construction_algo", None, "`construction_algo`, if `pretrain` is no dict"),
    ("pretrain_repetitions", None, "`repetitions`, likewise"),
    ("pretrain_copy_output_layer", None, "`copy_param_mode`, likewise"),
    ("pretrain_learning_rate", None, "The rate of the stages, if not `learning_rate`. The epoch after them has that"),
    ("use_learning_rate_control_always", False, "The usual schedule holds in those epochs too"),
)
_DATA = _rows(
    ("train", None, "The [dataset](datasets.md) to train on"),
    ("dev", None, "A dataset that is scored after each epoch"),
    ("eval", None, "Another. It is also the default for `forward_data` and `search_data`"),
    ("eval_datasets", None, "A dict of further ones, by name"),
    ("batching", "default", "The [order](datasets.md#order) of `train`, unless that has a `seq_ordering`"),
)
_BATCHES = _rows(
    (
        "batch_size",
        1,
        "The most for sequences times longest length: a number, or a dict by key. A longer sequence goes alone. "
        "The default is 5000 for forward and search, and with `bucket_batching`",
    ),
    ("max_seqs", 0, "The most sequences in a batch. Here and in the other limits, 0 or less is no limit"),
    ("max_seq_length", 0, "Drops longer sequences from `train` and `dev`: a number, or a dict by key"),
    ("min_seq_length", 0, "Drops shorter ones from `train`"),
    (
        "chunking",
        None,
        'Cuts the sequences of `train`: `"size:step"`, `(size, step)` or a pair of dicts by key. '
        "As an option of a dataset, it applies to scoring too",
    ),
    ("min_chunk_size", 0, "After a sequence's first, a chunk needs more frames than this. Also an option of datasets"),
    ("bucket_batching", None, "[Buckets](datasets.md#batches) for `train`, in place of `batch_size` and `max_seqs`"),
)
_UPDATES = _rows(
    ("num_epochs", 5, "The last epoch of training"),
    ("optimizer", None, "A dict with [a class and its options](training.md#updates). The default is `sgd`"),
    ("optimizer_epsilon", 1e-16, "For an optimizer that is given no `epsilon`"),
    ("momentum", 0.0, "For one that is given no `momentum`. It also picks that class, as the next do"),
    ("adam", False, "Picks that class if there is no `optimizer`, before `behavior_version` 2"),
    ("nadam", False, "The same"),
    ("adadelta", False, "The same"),
    ("adagrad", False, "The same"),
    ("rmsprop", False, "The same. A number is its `decay`"),
    ("accum_grad_multiple_step", 0, "Sums the gradients of this many batches for each update"),
    ("gradient_noise", 0.0, "The standard deviation of the truncated Gaussian noise that is added to each gradient"),
    ("gradient_clip", 0.0, "Limits the magnitude of each value"),
    ("gradient_clip_norm", 0.0, "Limits the norm of each parameter's gradient"),
    ("gradient_clip_global_norm", 0.0, "Limits the norm of all gradients together"),
    ("gradient_nan_inf_filter", False, "Turns values that are not finite into 0"),
    ("decouple_constraints", False, "`L2` is no penalty: each update first multiplies the parameter by 1 - 2 `L2`"),
    ("stop_on_nonfinite_train_score", True, "A loss that is not finite stops the training before its update"),
    ("calculate_exp_loss", False, "Also reports the exponential of each score, such as a perplexity"),
)
_RATES = _rows(
    ("learning_rate", 1.0, "The first rate of [the schedule](training.md#learning-rates)"),
    ("learning_rates", None, "The rates of the first epochs as a list, or of any as a dict"),
    ("learning_rate_file", None, "Keeps each epoch's rate and scores"),
    ("dynamic_learning_rate", None, "A function that gives the rate of each step"),
    ("learning_rate_control", "constant", "Or `newbob`, `newbob_rel`, `newbob_abs`, `newbob_multi_epoch`"),
    (
        "learning_rate_control_error_measure",
        None,
        "The score that it watches, such as `dev_error`, if not the dev score. Of a list, the first that is there",
    ),
    ("newbob_relative_error_threshold", -0.01, "The rate decays if the relative change is above this"),
    ("newbob_error_threshold", -0.01, "The same for the change itself, under `newbob_abs`"),
    ("newbob_multi_num_epochs", 5, "`newbob_multi_epoch` takes the mean change of this many epochs"),
    ("newbob_multi_update_interval", None, "The epochs between its decisions, if not as many"),
    ("newbob_learning_rate_decay", 0.5, "The factor of a decay"),
    ("newbob_learning_rate_growth", 1.0, "The factor where there is no decay"),
    ("learning_rate_decay", None, "The same as `newbob_learning_rate_decay`, and wins over it"),
    ("learning_rate_growth", None, "Likewise for `newbob_learning_rate_growth`"),
    ("min_learning_rate", 0.0, "Decay ends here"),
    ("learning_rate_control_min_num_epochs_per_new_lr", 0, "Holds each rate for this many epochs"),
    (
        "learning_rate_control_relative_error_relative_lr",
        False,
        "Divides the relative change by the rate's share of `learning_rate`",
    ),
    ("newbob_relative_error_div_by_old", False, "The change is relative to the older value, not the newer"),
)
_CHECKPOINTS = _rows(
    ("model", None, "The prefix of [the checkpoints](training.md#checkpoints). Without it, none is written"),
    ("save_interval", 1, "The epochs between checkpoints. The last epoch always has one"),
    ("save_epoch1_initial_model", False, "A new training also writes its initial values, as the epoch 0"),
    ("save_state_seconds", 1800, "The time between two saves of [the state](training.md#stopping-and-going-on)"),
    ("cleanup_old_models", False, "`True`, or a dict of [what to keep](training.md#checkpoints)"),
    ("dry_run", False, "The task `cleanup_old_models` only lists what it would remove"),
    ("start_epoch", "auto", "Training starts from the checkpoint of the epoch before this"),
    ("import_model_train_epoch1", None, "A checkpoint from which a new training starts, at epoch 1"),
    ("load", None, "The checkpoint for the other tasks. A new training goes on from it, after its epoch"),
    ("load_epoch", None, "The epoch of `model` for the other tasks, if not the newest"),
    ("epoch", None, "The same"),
    ("load_ignore_missing_vars", False, "Draws the parameters that a checkpoint lacks"),
    ("allow_random_model_init", False, "The other tasks draw all parameters if there is no checkpoint"),
    ("preload_from_files", None, "Takes parameters from [further checkpoints](training.md#checkpoints)"),
)
_RESULTS = _rows(
    ("eval_output_file", None, "Gets the scores of the task `eval`, as a Python dict"),
    ("forward_data", "eval", "The dataset to forward, or the name of a setting that holds it"),
    ("forward_output_layer", "output", "The layer for `forward` and `compute_priors`"),
    ("forward_use_search", False, "`forward` searches. Its layer must then have no beam, as after `decide`"),
    ("forward_batch_size", None, "Replaces `batch_size` in `forward`"),
    ("output_file", None, "For `compute_priors`, and for `forward`, whose default is `dump-fwd-epoch-N.hdf`"),
    ("forward_override_hdf_output", False, "`forward` may replace that file"),
    ("search_data", "eval", "The dataset to search, or the name of a setting that holds it"),
    ("search_output_layer", "output", "The layer whose result is written, or a list of layers"),
    ("search_output_file", None, "A new file, gzipped if it is named `*.gz`. Without it, the results go to the log"),
    ("search_output_file_format", "txt", 'A line for each sequence, in the stored order. `"py"` is a dict by tag'),
    ("search_do_eval", True, "Also reports the losses whose targets the dataset has"),
)
_DEVICES = _rows(
    ("device", None, '`"cpu"` or `"gpu"`. By default a [GPU](gpu.md), if TensorFlow finds one'),
    ("tf_session_opts", None, "Of this dict, only `intra_op_parallelism_threads` and `inter_op_...` are read"),
    ("mixed_precision", None, '[`"bfloat16"`](devices.md#bfloat16)'),
    (
        "num_devices",
        1,
        'The GPUs of each [worker](devices.md), or `"all"` to split a machine\'s among its workers. '
        "Without GPUs, logical CPU devices of a single worker",
    ),
    ("worker_timeout", 600, "Seconds, for all workers to start, and until a frozen one ends the job"),
    ("use_nccl", True, "`False` sums over gRPC, or by copies within one process. CPUs always do"),
    ("use_horovod", False, "RETURNN's [way to sum gradients](devices.md#what-is-computed). The next work without it"),
    (
        "horovod_reduce_type",
        "grad",
        'Sums the gradients in each step. With `"param"`, replicas update alone, and average their parameters',
    ),
    ("horovod_param_sync_step", 1, "Steps between two averages"),
    ("horovod_param_sync_time_diff", None, "Seconds between them, instead. If both are set, the first due counts"),
    (
        "horovod_dataset_distribution",
        "shard",
        'Each of N workers reads every N-th sequence. With `"random_seed_offset"`, each reads a whole epoch, '
        "with seeds of its own",
    ),
    ("horovod_scale_lr", False, "Multiplies the learning rate by the number of replicas"),
)

TOPICS = {
    "The run": _RUN,
    "The network": _NETWORK,
    "Nets that change": _STAGES,
    "Data": _DATA,
    "Batches": _BATCHES,
    "Updates": _UPDATES,
    "Learning rates": _RATES,
    "Checkpoints": _CHECKPOINTS,
    "Results": _RESULTS,
    "Devices": _DEVICES,
}
SETTINGS = {setting.name: setting for topic in TOPICS.values() for setting in topic}

# RETURNN's settings that would change a result. `config.refusals` refuses them, in the task that they are for.
_REFUSED_IN_TRAINING = """
chunk_eval dataset_pipeline dataset_random_seed_offset distributed_tf extra_updates global_norm_tag
grad_norm_to_clip_to_zero gradient_clip_avg_norm gradient_clip_global_norm_tag inc_seq_length init_train_epoch_posthook
maximize_grad_norm newbob_relative_error_grow_threshold pretrain_greedy reinit_network_each_epoch
reset_updater_vars_mod_step shuffle_batches start_batch startup_callback use_dummy_datasets use_last_best_model
"""
REFUSED_BY_TASK = {
    "train": _REFUSED_IN_TRAINING.split(),
    "eval": ["eval_output_file_per_seq", "eval_use_train_flag"],
    "forward": ["forward_callback"],
}
# These are refused where the network is compiled, a dataset is opened, or batches are planned.
_REFUSED_WHERE_READ = """
chunking_variance context_window get_model max_pad_size max_total_num_seqs seq_drop shuffle_frames_of_nseqs use_theano
window
"""
REFUSED = sorted(set(_REFUSED_WHERE_READ.split()).union(*REFUSED_BY_TASK.values()))

# Common in RETURNN's configs. They are about its logs, its caches and Theano, and change no result there either.
_WITHOUT_EFFECT = """
cache_size debug_add_check_numerics_on_output debug_add_check_numerics_ops debug_grad_summaries debug_print_layer_output
debug_print_layer_output_shape debug_print_layer_output_template decouple_constraints_factor flat_net_construction
log_batch_size multiprocessing need_data store_metadata_mod_step tf_log_memory_usage
truncation update_on_device use_tensorflow
"""
WITHOUT_EFFECT = _WITHOUT_EFFECT.split()

KNOWN = frozenset([*SETTINGS, *REFUSED, *WITHOUT_EFFECT])
