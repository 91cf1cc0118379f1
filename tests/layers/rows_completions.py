import numpy as np
from layer_table import Row
from loss_references import levenshtein

TABLE = {"class": "edit_distance_table", "from": "data:source", "target": "labels"}


def over_classes(**unit):
    return {"class": "rec", "from": "data:classes", "unit": unit}


def distances(hypothesis, target):
    return [levenshtein(hypothesis, target[:end]) for end in range(len(target) + 1)]


def tables(s, _):
    so_far = [[x for x in s["classes"][: step + 1] if x != 0] for step in range(len(s["classes"]))]
    return np.reshape([distances(labels, s["labels"]) for labels in so_far], (-1, len(s["labels"]) + 1))


def completions(s, _):
    hypotheses = [[[*s["classes"][:step], label] for label in range(5)] for step in range(len(s["classes"]))]
    return np.reshape([[min(distances(x, s["labels"])) for x in step] for step in hypotheses], (-1, 5))


ROWS = [
    Row(over_classes(output={**TABLE, "blank_idx": 0}), "[T, B, time:var:extern_data:labels+1] int32", tables),
    Row(
        over_classes(table=TABLE, output={"class": "optimal_completions", "from": "prev:table", "target": "labels"}),
        "[T, B, F(5)] int32",
        completions,
    ),
]
