"""RETURNN's classes that are not supported, with advice. A class that is registered wins over its refusal."""

from returnn_tf.network.layer import LAYERS
from returnn_tf.network.loss import LOSSES

_SIGNAL_PROCESSING = "It is for multi-channel or complex signals. An eval layer can run TensorFlow code in its place."
_LAYERS = {
    "image_summary": "No TensorBoard summaries are written. An hdf_dump layer can save the values.",
    ":i": 'Read the step as "from": ":i".',
    "batch_softmax": "It would mix the sequences of a batch.",
    "flatten_time": "Use flatten_batch.",
    "swap_time_feature": "Use swap_axes.",
    "tile_features": "Use tile.",
    "gauss_window_attention": "Use softmax_over_spatial with window_start and window_size.",
    "random_state_init": "Random draws follow from random_seed and the step, and have no state.",
    "tikhonov_regularization synthetic_gradient": "It needs a second backward pass.",
    """alternating_real_to_complex batch_median_pooling complex_linear_projection complex_to_alternating_real
    first_t_frames_noise_estimator mask_based_gevbeamforming mask_based_mvdrbeamforming
    multichannel_multiresolution_stft_layer multichannel_stft_layer parametric_wiener_filter signal_masking
    split_concatenated_multichannel""": _SIGNAL_PROCESSING,
    """apply_length_distribution classes_to_length_distribution classes_to_length_distribution_global
    classes_to_segments fill_unused framewise_statistics normalize_length_scores segment_alignment segment_input
    unsegment_input decide_keep_beam split_batch_beam""": "",
}
_LOSSES = {
    "generic_ce": "Use ce, which also takes outputs that do not sum to 1.",
    "sse_sigmoid": "Use mse on a layer with a sigmoid.",
    "deep_clustering triplet_loss": "Compute it in an eval layer with the loss as_is.",
}

for names, advice in _LAYERS.items():
    LAYERS.refuse(names.split(), advice)
for names, advice in _LOSSES.items():
    LOSSES.refuse(names.split(), advice)
