import numpy as np
from harness import linear, softmax
from layer_table import Row
from references import self_attention, sinusoids

ATTENTION = {"class": "self_attention", "num_heads": 2, "total_key_dim": 6, "n_out": 4}
SHIFT = {"class": "relative_positional_encoding", "from": "x", "n_out": 3, "clipping": 2}
QUERY = {"query": linear("data:labels", 6, with_bias=False)}


def shifts(length, table):
    return table[np.clip(np.arange(length) - np.arange(length)[:, None], -2, 2) + 2]


def concat_attention(s, p):
    energy = np.tanh(p["query/W"][s["labels"]][:, None] + s["data"]) @ p["output/v"]
    return softmax(energy) @ s["data"]


ROWS = [
    Row(
        {"class": "softmax_over_spatial", "energy_factor": 2.0}, "[B, F(6), T]", lambda s, _: softmax(2 * s["data"], 0)
    ),
    Row(
        {"class": "generic_attention", "weights": "weights", "base": "x"},
        "[B, F(6)]",
        lambda s, p: softmax(s["data"] @ p["energy/W"][:, 0]) @ s["data"],
        {"energy": linear("x", 1), "weights": {"class": "softmax_over_spatial", "from": "energy"}},
    ),
    Row(
        {"class": "dot_attention", "from": "query", "base": "x", "base_ctx": "x", "energy_factor": 0.5},
        "[B, T, F(6)]",
        lambda s, p: softmax(0.5 * p["query/W"][s["labels"]] @ s["data"].T) @ s["data"],
        QUERY,
    ),
    Row(
        {"class": "concat_attention", "from": "query", "base": "x", "base_ctx": "x"},
        "[B, T, F(6)]",
        concat_attention,
        QUERY,
    ),
    Row(ATTENTION, "[B, T, F(4)]", lambda s, p: self_attention(s["data"], p["output/QKV"], 2, 3)),
    Row(
        {**ATTENTION, "attention_left_only": True, "key_shift": "shift"},
        "[B, T, F(4)]",
        lambda s, p: self_attention(
            s["data"], p["output/QKV"], 2, 3, True, shifts(len(s["data"]), p["shift/encoding_matrix"])
        ),
        {"shift": SHIFT},
    ),
    Row(
        {**SHIFT, "n_out": 5, "fixed": True},
        "[T, keys:time, F(5)]",
        lambda s, _: shifts(len(s["data"]), sinusoids(range(5), 5)),
    ),
    Row(
        {"class": "positional_encoding", "add_to_input": True},
        "[B, T, F(6)]",
        lambda s, _: s["data"] + sinusoids(range(len(s["data"])), 6),
    ),
]
