import math
from itertools import groupby

import numpy as np
from harness import linear, sigmoid, softmax
from layer_table import Row
from loss_references import best_path, bleu, ctc_paths, levenshtein, log_softmax

PROBS = {"probs": {"class": "softmax", "from": "x", "n_out": 6}}


def logits(s, p, layer="output"):
    return s["data"] @ p[f"{layer}/W"] + p[f"{layer}/b"]


def one_hot(s):
    return np.eye(4)[s["classes"]]


def with_loss(name, target, *, layer=None, **options):
    return {**(layer or {"class": "softmax"}), "loss": name, "target": target, "loss_opts": options}


def smoothed_focal(s, p):
    log_probs, wanted = log_softmax(logits(s, p)), 0.1 + 0.6 * one_hot(s)
    divergence = (wanted * (np.log(wanted) - log_probs)).sum(axis=1)
    return np.minimum(divergence * (1 - np.exp((one_hot(s) * log_probs).sum(axis=1))) ** 0.5, 0.9).sum()


def binary(s, p):
    yes = sigmoid(logits(s, p))
    return -(2 * one_hot(s) * np.log(yes) + (1 - one_hot(s)) * np.log(1 - yes)).sum() / 4


def full_sum(log_probs, labels, **options):
    paths = ctc_paths(log_probs, labels, **options)
    return -math.log(sum(math.exp(score) for score, _ in paths)) if paths else 0.0


def posteriors(log_probs, labels):
    shares, loss = np.zeros_like(log_probs), full_sum(log_probs, labels)
    for score, path in ctc_paths(log_probs, labels):
        shares[np.arange(len(path)), list(path)] += math.exp(score + loss)
    return shares


def mapped(labels):
    return [{2: 1}.get(label, label) for label in labels if label != 3]


LINEAR = {"class": "linear"}
LOG_SOFTMAX = {"class": "linear", "activation": "log_softmax"}
LABELS = {"class": "copy", "from": "data:classes"}
ROWS = [
    Row(with_loss("ce", "classes"), "[B, T, F(4)]", lambda s, p: -(one_hot(s) * log_softmax(logits(s, p))).sum()),
    Row(
        with_loss("ce", "classes", label_smoothing=0.3, focal_loss_factor=0.5, fake_upper_bound=0.9),
        "[B, T, F(4)]",
        smoothed_focal,
    ),
    Row(
        with_loss("ce", "classes", layer=LOG_SOFTMAX),
        "[B, T, F(4)]",
        lambda s, p: -(one_hot(s) * log_softmax(logits(s, p))).sum(),
    ),
    Row(
        with_loss("ctc", "labels", layer={"class": "rec", "unit": {"output": {**LOG_SOFTMAX, "n_out": 6}}}),
        "[T, B, F(6)]",
        lambda s, p: full_sum(log_softmax(logits(s, p, "output/rec/output")), s["labels"]),
    ),
    Row(with_loss("bin_ce", "classes", layer=LINEAR, pos_weight=2), "[B, T, F(4)]", binary),
    Row(
        with_loss("mse", "classes", layer=LINEAR),
        "[B, T, F(4)]",
        lambda s, p: ((logits(s, p) - one_hot(s)) ** 2).sum() / 4,
    ),
    Row(with_loss("l1", "data", layer=LINEAR), "[B, T, F(6)]", lambda s, p: abs(logits(s, p) - s["data"]).sum()),
    Row(
        with_loss("mean_l1", "data", layer=LINEAR),
        "[B, T, F(6)]",
        lambda s, p: abs(logits(s, p) - s["data"]).sum() / 6,
    ),
    Row(linear("x", 2, loss="as_is"), "[B, T, F(2)]", lambda s, p: logits(s, p).sum()),
    Row(with_loss("ctc", "labels"), "[B, T, F(6)]", lambda s, p: full_sum(log_softmax(logits(s, p)), s["labels"])),
    Row(
        with_loss("ctc", "labels", use_viterbi=True, beam_width=1),
        "[B, T, F(6)]",
        lambda s, p: -best_path(log_softmax(logits(s, p)), s["labels"])[0],
    ),
    Row(
        with_loss("edit_distance", "labels", layer={**LABELS, "n_out": 4}, label_map={2: 1, 3: None}),
        "[B, T] sparse(4)",
        lambda s, p: levenshtein(mapped(s["classes"]), mapped(s["labels"])),
    ),
    Row(
        with_loss("edit_distance", "labels", ctc_decode=True),
        "[B, T, F(6)]",
        lambda s, p: levenshtein([x for x, _ in groupby(logits(s, p).argmax(axis=1)) if x != 5], s["labels"]),
    ),
    Row(with_loss("bleu", "labels", layer=LABELS), "[B, T] sparse(4)", lambda s, p: -bleu(s["classes"], s["labels"])),
    Row(
        with_loss("sampling_loss", "classes", use_full_softmax=True),
        "[B, T, F(4)]",
        lambda s, p: -(one_hot(s) * log_softmax(logits(s, p))).sum(),
    ),
    Row(with_loss("sampling_loss", "classes", num_sampled=2), "[B, T, F(4)]", mixes_batch=True),
    Row(
        {"class": "copy", "from": "probs", "loss": "via_layer", "loss_opts": {"align_layer": "align"}},
        "[B, T, F(6)]",
        lambda s, p: full_sum(log_softmax(logits(s, p, "probs")), s["labels"]),
        helpers={
            **PROBS,
            "align": {
                "class": "fast_bw",
                "from": "probs",
                "input_type": "prob",
                "align_target": "ctc",
                "align_target_key": "labels",
            },
        },
    ),
    Row(
        {"class": "ctc_loss", "logits": "x", "targets": "data:labels", "label_loop": False},
        "[B]",
        lambda s, p: full_sum(log_softmax(s["data"]), s["labels"], label_loop=False),
    ),
    Row(
        {"class": "fast_bw", "align_target": "ctc", "align_target_key": "labels", "am_scale": 0.5, "min_prob": 0.5},
        "[T, B, F(6)]",
        lambda s, p: posteriors(0.5 * np.maximum(s["data"], math.log(0.5)), s["labels"]),
    ),
    Row(
        {"class": "forced_align", "align_target": "data:labels", "topology": "ctc", "input_type": "log_prob"},
        "[T, B] sparse(6)",
        lambda s, p: np.array(best_path(s["data"], s["labels"])[1]),
    ),
    Row(
        {"class": "edit_distance", "a": "data:classes", "b": "data:labels"},
        "[B] int32",
        lambda s, p: levenshtein(s["classes"], s["labels"]),
    ),
    Row(
        {"class": "loss", "from": "guess", "loss_": "ce", "target_": "classes"},
        "[B, T]",
        lambda s, p: -np.log((one_hot(s) * softmax(logits(s, p, "guess"))).sum(axis=1)),
        helpers={"guess": {"class": "softmax", "from": "x", "n_out": 4}},
    ),
    Row(
        {"class": "sparse_softmax_cross_entropy_with_logits", "logits": "guess", "targets": "data:classes"},
        "[B, T]",
        lambda s, p: -(one_hot(s) * log_softmax(logits(s, p, "guess"))).sum(axis=1),
        helpers={"guess": linear("x", 4)},
    ),
]
