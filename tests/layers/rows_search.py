import numpy as np
from harness import softmax
from layer_table import Row

CHOICE = {"class": "choice", "from": "prob", "beam_size": 2, "search": True}
ONE_CHOICE = {
    "sum": {"class": "reduce", "from": "x", "mode": "sum", "axis": "T"},
    "prob": {"class": "softmax", "from": "sum", "n_out": 4},
    "chosen": CHOICE,
}
FRAMES = {"scores": {"class": "linear", "from": "x", "n_out": 5, "activation": "log_softmax"}}
BEAM = {
    **FRAMES,
    "beam": {
        "class": "rec",
        "from": "scores",
        "unit": {"output": {**CHOICE, "from": "data:source", "input_type": "log_prob", "beam_size": 1}},
    },
}


def best_two(s, p):
    scores = np.log(softmax(s["data"].sum(0) @ p["prob/W"] + p["prob/b"]))
    return [(scores[label], label) for label in np.argsort(-scores)[:2]]


def best_path_score(s, p):
    return np.log(softmax(s["data"] @ p["scores/W"] + p["scores/b"])).max(axis=1).sum() / (len(s["data"]) + 1)


RISK = {"loss": {"class": "edit_distance"}, "loss_kind": "error", "subtract_average_loss": False}

ROWS = [
    Row(CHOICE, "[B, output:beam(2)] sparse(4)", best_two, ONE_CHOICE),
    Row({"class": "decide", "from": "chosen"}, "[B] sparse(4)", lambda s, p: best_two(s, p)[0][1], ONE_CHOICE),
    Row(
        {"class": "choice_get_beam_scores", "from": "chosen"},
        "[B, chosen:beam(2)]",
        lambda s, p: [(score, score) for score, _ in best_two(s, p)],
        ONE_CHOICE,
    ),
    Row(
        {"class": "choice_get_src_beams", "from": "chosen"},
        "[B, chosen:beam(2)] int32",
        lambda s, p: [(score, 0) for score, _ in best_two(s, p)],
        ONE_CHOICE,
    ),
    Row(
        {
            "class": "rec",
            "from": "scores",
            "unit": {"output": {"class": "ctc_choice", "from": "data:source", "beam_size": 2}},
        },
        "[T, B, output/output:beam(2)] sparse(5)",
        helpers=FRAMES,
    ),
    Row(
        {"class": "ctc_prefix_search", "from": "scores", "input_type": "log_prob", "beam_size": 2},
        "[T, B, output/output:beam(2)] sparse(4)",
        helpers=FRAMES,
    ),
    Row(
        {"class": "copy", "from": "beam", "loss": "search_score"},
        "[T, B, beam/output:beam(1)] sparse(5)",
        lambda s, p: -best_path_score(s, p),
        BEAM,
    ),
    Row(
        {"class": "copy", "from": "beam", "target": "labels", "loss": "expected_loss", "loss_opts": RISK},
        "[T, B, beam/output:beam(1)] sparse(5)",
        helpers=BEAM,
    ),
]
