import numpy as np
from harness import softmax
from layer_table import Row

ROWS = [
    Row(
        {"class": "linear", "n_out": 3, "activation": "tanh"},
        "[B, T, F(3)]",
        lambda s, p: np.tanh(s["data"] @ p["output/W"] + p["output/b"]),
    ),
    Row(
        {"class": "linear", "from": "data:classes", "n_out": 3, "with_bias": False, "use_transposed_weights": True},
        "[B, T, F(3)]",
        lambda s, p: p["output/W"].T[s["classes"]],
    ),
    Row(
        {"class": "softmax", "target": "classes"},
        "[B, T, F(4)]",
        lambda s, p: softmax(s["data"] @ p["output/W"] + p["output/b"]),
    ),
]
