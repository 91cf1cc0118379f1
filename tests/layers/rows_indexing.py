import numpy as np
from layer_table import Row

from returnn_tf.tensor import Dim

COUNT = {"count": {"class": "length", "from": "data:labels"}}


def at(x, places):
    """x[places], with zeros outside."""
    places = np.asarray(places, int)
    return np.pad(x, [(0, 1)] + [(0, 0)] * (x.ndim - 1))[np.where((places >= 0) & (places < len(x)), places, len(x))]


def around(x, size, left, stride=1):
    return at(x, np.arange(0, len(x), stride)[:, None] + np.arange(size) - left)


def stretched(x, factor):
    count = int(np.ceil(len(x) * factor))
    places = np.arange(count) * len(x) / max(count, 1)
    return np.stack([np.interp(places, np.arange(len(x)), column) for column in x.T], 1) if count else x


def best(x, k):
    return at(-np.sort(-x, axis=0), range(k))


ROWS = [
    Row({"class": "split", "num_splits": 2}, "[B, T, F(6)]", lambda s, _: s["data"]),
    Row({"class": "slice", "axis": "T", "slice_start": -3}, "[B, T, F(6)]", lambda s, _: s["data"][-3:]),
    Row(
        {"class": "slice_nd", "start": "data:classes", "size": 2},
        "[B, T, output:slice(2), F(6)]",
        lambda s, _: at(s["data"], s["classes"][:, None] + np.arange(2)),
    ),
    Row(
        {"class": "slice_nd", "start": "count", "size": None, "min_size": 1},
        "[B, T, F(6)]",
        lambda s, _: at(s["data"], range(len(s["labels"]), max(len(s["data"]), len(s["labels"]) + 1))),
        COUNT,
    ),
    Row(
        {"class": "shift_axis", "axis": "T", "amount": 2},
        "[B, T, F(6)]",
        lambda s, _: at(s["data"], np.arange(len(s["data"])) - 2),
    ),
    Row(
        {"class": "gather", "position": "data:classes", "axis": "F"},
        "[B, T]",
        lambda s, _: s["data"][np.arange(len(s["data"])), s["classes"]],
    ),
    Row(
        {"class": "gather_nd", "position": "data:labels"},
        "[B, T, F(6)]",
        lambda s, _: at(s["data"], s["labels"]),
        sees_axis_order=True,
    ),
    Row(
        {
            "class": "scatter_nd",
            "position": "data:classes",
            "position_axis": "T",
            "out_spatial_dim": Dim.unique("k", 3),
        },
        "[B, T(3), F(6)]",
        lambda s, _: np.eye(4, 3)[s["classes"]].T @ s["data"],
    ),
    Row(
        {"class": "search_sorted", "sorted_sequence": "edges", "values": "data:labels", "side": "right"},
        "[B, T] int32",
        lambda s, _: np.searchsorted(s["classes"].cumsum(), s["labels"], "right"),
        {
            "numbers": {"class": "reinterpret_data", "from": "data:classes", "set_sparse": False},
            "edges": {"class": "cumsum", "from": "numbers"},
        },
    ),
    Row({"class": "top_k", "axis": "T", "k": 2}, "[B, F(6), output:k(2)]", lambda s, _: best(s["data"], 2)),
    Row({"class": "range", "start": 1, "limit": 6, "delta": 2}, "[F(3)] int32", lambda s, _: np.array([1, 3, 5])),
    Row({"class": "range_in_axis", "axis": "T"}, "[T] int32", lambda s, _: np.arange(len(s["data"]))),
    Row({"class": "range_from_length", "from": "count"}, "[T] int32", lambda s, _: np.arange(len(s["labels"])), COUNT),
    Row(
        {"class": "concat", "from": [("x", "T"), ("odd", "T"), ("x", "T")]},
        "[B, T, F(6)]",
        lambda s, _: np.concatenate([s["data"], s["data"][1::2], s["data"]]),
        {"odd": {"class": "slice", "from": "x", "axis": "T", "slice_start": 1, "slice_step": 2}},
    ),
    Row(
        {"class": "stack", "from": ["x", "squared"]},
        "[B, T, output:stack(2), F(6)]",
        lambda s, _: np.stack([s["data"], s["data"] ** 2], 1),
        {"squared": {"class": "activation", "from": "x", "activation": "square"}},
    ),
    Row({"class": "tile", "multiples": {"T": 2, "F": 3}}, "[B, T, F(18)]", lambda s, _: np.tile(s["data"], (2, 3))),
    Row(
        {"class": "pad", "axes": ["T", "F"], "padding": [(1, 2), (0, 1)], "value": 3},
        "[B, T, F(7)]",
        lambda s, _: np.pad(s["data"], [(1, 2), (0, 1)], constant_values=3),
    ),
    Row(
        {"class": "prefix_in_time", "prefix": 2, "repeat": "count"},
        "[B, T, F(6)]",
        lambda s, _: np.pad(s["data"], [(len(s["labels"]), 0), (0, 0)], constant_values=2),
        COUNT,
    ),
    Row(
        {"class": "postfix_in_time", "from": "data:classes", "postfix": 3},
        "[B, T] sparse(4)",
        lambda s, _: np.append(s["classes"], 3),
    ),
    Row(
        {"class": "repeat", "repetitions": "data:classes"},
        "[B, T, F(6)]",
        lambda s, _: s["data"].repeat(s["classes"], 0),
    ),
    Row(
        {"class": "remove", "from": "data:classes", "symbol": 2},
        "[B, T] sparse(4)",
        lambda s, _: s["classes"][s["classes"] != 2],
    ),
    Row(
        {"class": "resize", "axis": "T", "factor": 1.5, "kind": "linear"},
        "[B, T, F(6)]",
        lambda s, _: stretched(s["data"], 1.5),
    ),
    Row({"class": "cumsum", "reverse": True}, "[B, T, F(6)]", lambda s, _: s["data"][::-1].cumsum(0)[::-1]),
    Row(
        {"class": "window", "window_size": 4, "stride": 2},
        "[B, T, output:window(4), F(6)]",
        lambda s, _: around(s["data"], 4, 1, 2),
    ),
    Row(
        {"class": "fold", "from": "window", "mode": "mean", "in_spatial_dim": "T", "window_dim": "dim:3"},
        "[T, B, F(6)]",
        lambda s, _: s["data"],
        {"window": {"class": "window", "from": "x", "window_size": 3}},
    ),
]
