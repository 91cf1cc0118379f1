"""Finds top-level keys that look like misspelt settings.

Settings share one namespace with a config's own variables, so an unknown key is never an error.
"""

from __future__ import annotations

import ast
import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from returnn_tf.config.locate import python_of

_NAMES = """
accum_grad_multiple_step adadelta adagrad adam allow_random_model_init backend batch_size batching behavior_version
bucket_batching cache_size calculate_exp_loss chunking cleanup_old_models context_window debug_add_check_numerics_ops
debug_add_check_numerics_on_output debug_grad_summaries debug_print_layer_output debug_print_layer_output_shape
debug_print_layer_output_template decouple_constraints decouple_constraints_factor default_input dev device epoch eval
eval_datasets eval_output_file extern_data flat_net_construction forward_batch_size forward_data forward_output_layer
forward_override_hdf_output forward_use_search get_network gradient_clip gradient_clip_global_norm gradient_clip_norm
gradient_nan_inf_filter gradient_noise import_model_train_epoch1 learning_rate learning_rate_control
learning_rate_control_error_measure learning_rate_control_min_num_epochs_per_new_lr
learning_rate_control_relative_error_relative_lr learning_rate_file learning_rates load load_epoch log log_batch_size
log_verbosity max_seq_length max_seqs min_chunk_size min_learning_rate min_seq_length model momentum multiprocessing
nadam network newbob_error_threshold newbob_learning_rate_decay newbob_learning_rate_growth newbob_multi_num_epochs
newbob_multi_update_interval newbob_relative_error_div_by_old newbob_relative_error_grow_threshold
newbob_relative_error_threshold num_epochs num_inputs num_outputs optimize_move_layers_out optimizer optimizer_epsilon
output_file param_dropout param_dropout_min_ndim param_variational_noise preload_from_files pretrain
pretrain_construction_algo pretrain_learning_rate pretrain_repetitions random_seed rmsprop save_interval search_data
search_do_eval search_output_file search_output_file_format search_output_layer search_train_network_layers sparse_input
start_batch start_epoch stop_on_nonfinite_train_score store_metadata_mod_step target task tf_log_memory_usage
tf_session_opts train truncation update_on_device use_horovod use_learning_rate_control_always use_tensorflow window
horovod_dataset_distribution horovod_param_sync_step horovod_param_sync_time_diff horovod_reduce_type horovod_scale_lr
mixed_precision num_devices use_nccl worker_timeout
"""
SETTINGS = frozenset(_NAMES.split())
_LIKENESS = 0.87
_SHORTEST = 5  # shorter words are too often alike by chance


def misspelt_settings(files: Sequence[Path], overrides: Collection[str] = ()) -> Iterator[str]:
    """A warning for each key that is set, that nothing in the config reads, and that is nearly a setting."""
    places, read = dict.fromkeys(overrides, "++"), set()
    for file in files:
        if (tree := python_of(file)) is None:
            continue
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                read.add(node.id)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                read.update(re.findall(r"\w+", node.value))  # as in eval strings, and config.int("name")
        places |= {name.id: f"{file}:{name.lineno}: " for name in _assigned(tree)}
    for key, place in places.items():
        if key not in read and (setting := meant_setting(key)):
            yield f"{place}{key} is no setting, and nothing in the config reads it. Did you mean {setting}?"


def meant_setting(key: str) -> str | None:
    if key in SETTINGS or key.isupper() or key.startswith("_"):
        return None
    scrambled = [name for name in sorted(SETTINGS) if sorted(name) == sorted(key.lower())]
    for setting in scrambled or difflib.get_close_matches(key.lower(), SETTINGS, n=1, cutoff=_LIKENESS):
        # A setting with a word or a number added, such as learning_rate_b, is a name of the config's own.
        if len(key) >= _SHORTEST and not re.fullmatch(rf"\w+_{setting}|{setting}(_\w+|\d+)", key):
            return setting
    return None


def _assigned(node: ast.AST) -> Iterator[ast.Name]:
    """The names that assignments outside functions and classes set."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, (ast.Assign, ast.AnnAssign)):
            yield from (n for n in ast.walk(child) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        elif not isinstance(child, (ast.FunctionDef, ast.ClassDef, ast.expr)):
            yield from _assigned(child)
