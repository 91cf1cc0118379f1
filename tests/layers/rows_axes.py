import numpy as np
from layer_table import TIME, Row

from returnn_tf.tensor import Dim

GRID = {"grid": {"class": "split_dims", "from": "x", "axis": "F", "dims": (2, 3)}}
FRAMES = {"frames": {"class": "flatten_batch", "from": "x", "batch_major": False}}
CHUNKS = {"chunks": {"class": "time_chunking", "from": "x", "chunk_size": 3, "chunk_step": 2}}
PAIRS = {
    "ranks": {"class": "range_in_axis", "from": "data:labels", "axis": "T", "dtype": "float32"},
    "pairs": {"class": "combine", "kind": "mul", "from": ["x", "ranks"]},
}


def filled(x, multiple):
    return np.pad(x, [(0, -len(x) % multiple), (0, 0)], constant_values=9)


def chunks(x):
    starts = range(0, max(len(x) - 1, min(len(x), 1)), 2)
    return [x[start : start + 3] for start in starts]


def chunk_grid(s, _):
    cut = chunks(s["data"])
    width = max(map(len, cut), default=0)
    return np.reshape([np.pad(chunk, [(0, width - len(chunk)), (0, 0)]) for chunk in cut], (len(cut), width, 6))


def mean_of_chunk_sums(s, _):
    total, count = np.zeros_like(s["data"]), np.zeros((len(s["data"]), 1))
    for i, chunk in enumerate(chunks(s["data"])):
        total[2 * i : 2 * i + 3] += chunk.cumsum(0)
        count[2 * i : 2 * i + 3] += 1
    return total / count


ROWS = [
    Row(
        {"class": "split_dims", "axis": "T", "dims": (-1, 3), "pad_value": 9},
        "[B, T, output:split1(3), F(6)]",
        lambda s, _: filled(s["data"], 3).reshape(-1, 3, 6),
    ),
    Row(
        {"class": "split_dims", "axis": "T", "dims": (2, -1), "pad_value": 9},
        "[B, output:split0(2), T, F(6)]",
        lambda s, _: filled(s["data"], 2).reshape(2, (len(s["data"]) + 1) // 2, 6).swapaxes(0, 1),
    ),
    Row(
        {"class": "merge_dims", "from": "pairs", "axes": ["stag:labels", TIME], "keep_order": True},
        "[B, T, F(6)]",
        lambda s, _: (np.arange(len(s["labels"]))[:, None, None] * s["data"]).reshape(-1, 6),
        PAIRS,
    ),
    Row(
        {"class": "reshape", "in_dims": ["T", "F"], "out_dims": [Dim.unique("halves"), Dim.unique("f", 3, "feature")]},
        "[B, T, F(3)]",
        lambda s, _: s["data"].reshape(-1, 3),
    ),
    Row(
        {"class": "squeeze", "from": "first", "axis": "F"},
        "[B, T]",
        lambda s, _: s["data"][:, 0],
        {"first": {"class": "slice", "from": "x", "axis": "F", "slice_end": 1}},
    ),
    Row(
        {"class": "expand_dims", "axis": "spatial", "dim": 2},
        "[B, T, output:new(2), F(6)]",
        lambda s, _: np.stack([s["data"]] * 2, 1),
    ),
    Row(
        {"class": "swap_axes", "from": "grid", "axis1": "dim:2", "axis2": "dim:3"},
        "[B, T, grid:split1(3), F(2)]",
        lambda s, _: s["data"].reshape(-1, 2, 3).swapaxes(1, 2),
        GRID,
    ),
    Row({"class": "transpose", "perm": ["F", "B", "T"]}, "[F(6), B, T]", lambda s, _: s["data"]),
    Row(
        {"class": "reinterpret_data", "size_base": "data:labels", "enforce_time_major": True},
        "[T, B, F(6)]",
        lambda s, _: s["data"][: len(s["labels"])],
    ),
    Row({"class": "flatten_batch"}, "[B*time, F(6)]", lambda s, _: s["data"]),
    Row({"class": "unflatten_batch", "from": "frames"}, "[B, T, F(6)]", lambda s, _: s["data"], FRAMES),
    Row(
        {"class": "split_batch_time", "from": "frames", "base": "data"},
        "[B, T, F(6)]",
        lambda s, _: s["data"],
        {"frames": {"class": "merge_dims", "from": "x", "axes": "bt"}},
    ),
    Row(
        {"class": "boolean_mask", "mask": "wanted", "dims": ["T"]},
        "[B, T, F(6)]",
        lambda s, _: s["data"][s["classes"] > 1],
        {"wanted": {"class": "compare", "from": "data:classes", "kind": "greater", "value": 1}},
    ),
    Row({**CHUNKS["chunks"]}, "[T, B*output:chunks, F(6)]", lambda s, p: chunk_grid(s, p).swapaxes(0, 1)),
    Row(
        {"class": "time_unchunking", "from": "sums", "chunking_layer": "chunks"},
        "[T, B, F(6)]",
        mean_of_chunk_sums,
        {**CHUNKS, "sums": {"class": "cumsum", "from": "chunks"}},
    ),
    Row(
        {"class": "unflatten_nd", "sizes": "sizes", "num_axes": 2},
        "[B, T, output:axis1, F(6)]",
        lambda s, _: s["data"][: len(s["labels"]) * (len(s["data"]) // 3)].reshape(
            len(s["labels"]), len(s["data"]) // 3, 6
        ),
        {
            "rows": {"class": "length", "from": "data:labels"},
            "length": {"class": "length", "from": "data"},
            "columns": {"class": "eval", "from": "length", "eval": "source(0) // 3"},
            "sizes": {"class": "stack", "from": ["rows", "columns"]},
        },
    ),
]
