import numpy as np
from harness import linear, sigmoid
from layer_table import TIME, Row

from returnn_tf.tensor import BATCH

TANH = {"class": "activation", "from": "x", "activation": "tanh"}
SUM = {"class": "reduce", "from": "x", "mode": "sum", "axis": "T"}
LENGTH = {"class": "length", "from": "x"}
VECTOR = {"class": "variable", "shape": (6,)}


def row(name, template, reference=None, helpers=None, *, mixes_batch=False, sees_axis_order=False, **options):
    """Most references need only the input."""
    return Row(
        {"class": name, **{key.rstrip("_"): value for key, value in options.items()}},
        template,
        reference and (lambda s, p: reference(s["data"])),
        helpers or {},
        mixes_batch=mixes_batch,
        sees_axis_order=sees_axis_order,
    )


def masked(x, kept):
    return np.where(np.array([kept(t) for t in range(len(x))], bool)[:, None], x, -7)


FRAMES = "[B, T, F(6)]"

ROWS = [
    row("copy", "[B, T, F(12)]", lambda x: np.hstack([x, x * 0 + x.sum(0)]), {"sum": SUM}, from_=["x", "sum"]),
    row("dropout", FRAMES, mixes_batch=True, dropout=0.5, dropout_on_forward=True),
    row("identity", FRAMES, lambda x: x),
    row("cast", f"{FRAMES} int32", np.trunc, dtype="int32"),
    Row({"class": "one_hot", "from": "data:classes"}, "[B, T, F(4)]", lambda s, p: np.eye(4)[s["classes"]]),
    row(
        "seq_len_mask", FRAMES, lambda x: masked(x, lambda t: 1 <= t < 3), mask_value=-7, window_start=1, window_size=2
    ),
    Row(
        {"class": "seq_len_mask", "mask_value": -7, "seq_len_source": "data:labels"},
        FRAMES,
        lambda s, p: masked(s["data"], lambda t: t < len(s["labels"])),
    ),
    row(
        "activation",
        FRAMES,
        lambda x: np.log(abs(x)),
        {"abs": {**TANH, "activation": "abs"}},
        from_="abs",
        activation="log",
    ),
    row("gating", "[B, T, F(3)]", lambda x: np.tanh(x[:, :3]) * sigmoid(x[:, 3:]), activation="tanh"),
    row("combine", FRAMES, lambda x: x.sum(0) / x, {"sum": SUM}, kind="truediv", from_=["sum", "x"]),
    row("eval", FRAMES, lambda x: x - 2 * x.sum(0), {"sum": SUM}, eval="source(0) - 2 * source(1)", from_=["x", "sum"]),
    row("eval", FRAMES, lambda x: np.clip(x, -1, 1), eval="tf.clip_by_value(source(0), -1, 1)"),
    row(
        "compare",
        f"{FRAMES} bool",
        lambda x: (x > x.sum(0)) & (x.sum(0) > 0),
        {"sum": SUM},
        kind="greater",
        value=0,
        from_=["x", "sum"],
    ),
    Row(
        {"class": "switch", "condition": "odd", "true_from": "sum", "false_from": "vector"},
        FRAMES,
        lambda s, p: np.where(s["classes"][:, None] == 1, s["data"].sum(0), p["vector/vector"]),
        {"odd": {"class": "compare", "from": "data:classes", "value": 1}, "sum": SUM, "vector": VECTOR},
    ),
    row("reduce", "[B, F(6)]", lambda x: x.sum(0) / max(len(x), 1), mode="mean", axis="T"),
    row("reduce", "[B, T, F(1)]", lambda x: x.max(1, keepdims=True), mode="max", axes="F", keep_dims=True),
    row("reduce", "[B, F(6)]", lambda x: np.log(np.exp(x).sum(0) + (not len(x))), mode="logsumexp", axis="T"),
    row("reduce", "[B, F(6)]", lambda x: x.max(0) if len(x) else x.sum(0), mode="max", axis="T"),
    row("eval", "[B]", lambda x: min(len(x), 1e30), {"n": LENGTH}, from_="n", eval="tf.minimum(source(0), 1e30)"),
    row("reduce_out", "[B, T, F(2)]", lambda x: x.reshape(-1, 2, 3).max(2), mode="max", num_pieces=3),
    row(
        "dot",
        "[B, features(6), F(6)]",
        lambda x: x.T @ np.tanh(x),
        {"tanh": TANH},
        from_=["x", "tanh"],
        red1="T",
        red2="T",
        var1="F",
        var2="F",
    ),
    row(
        "dot",
        "[B, T, F]",
        lambda x: x @ np.tanh(x).T,
        {"tanh": TANH},
        from_=["x", "tanh"],
        red1="F",
        red2="F",
        var1="T",
        var2="T",
    ),
    row("constant", "[B, T, F(2)] int32", lambda x: np.tile([1, 2], (len(x), 1)), value=[1, 2], shape=[BATCH, TIME, 2]),
    row("length", "[B] int64", len, dtype="int64"),
    row("train_flag", "[] bool", lambda x: False),
    row("global_train_step", "[] int64", lambda x: 0, mixes_batch=True),
    Row({"class": "source", "data_key": "labels"}, "[B, T] sparse(5)", lambda s, p: s["labels"]),
    Row({**VECTOR, "add_batch_axis": True, "param_name": "v"}, "[B, F(6)]", lambda s, p: p["output/v"]),
    row("variable_assign", "[] int32", lambda x: 0, {"v": VECTOR}, var="v", value="gain"),
    Row(
        {"class": "variable_read", "var": "v", "control_dependencies": ["less"]},
        "[F(6)]",
        lambda s, p: p["v/v"] - 1,
        {"v": VECTOR, "less": {"class": "variable_assign", "var": "v", "value": "gain", "op": "sub"}},
        mixes_batch=True,
    ),
    Row({"class": "accumulate_mean", "exp_average": 0.1}, "[F(6)]", lambda s, p: p["output/mean_1"], mixes_batch=True),
    row("random", "[B, T, F(2)]", mixes_batch=True, shape=[BATCH, TIME, 2], distribution="normal"),
    row(
        "rand_int",
        "[B] int32",
        lambda x: len(x),
        {"n": LENGTH, "more": {"class": "eval", "from": "n", "eval": "source(0) + 1"}},
        shape=[BATCH],
        minval="n",
        maxval="more",
    ),
    row("scaled_grad", FRAMES, lambda x: x, scale=-2.0, shift=0.5, clip_max_axis="T"),
    row("gradient", FRAMES, lambda x: 1 - np.tanh(x) ** 2, {"tanh": TANH}, y="tanh", x="x"),
    Row({"class": "linear", "n_out": 3, "grad_filter": 0.995}, "[B, T, F(3)]"),
    Row(
        {"class": "subnetwork", "subnetwork": {"output": linear(["data", "base:x"], 2, with_bias=False)}},
        "[B, T, F(2)]",
        lambda s, p: np.tile(s["data"], 2) @ p["output/output/W"],
    ),
    Row(
        {
            "class": "cond",
            "condition": "first",
            "true_layer": linear("x", 6, with_bias=False),
            "false_layer": TANH,
        },
        FRAMES,
        lambda s, p: s["data"] @ p["output/W"],
        {"step": {"class": "global_train_step"}, "first": {"class": "compare", "from": "step", "value": 0}},
    ),
    row("print", FRAMES, lambda x: x),
    row("hdf_dump", FRAMES, lambda x: x, filename="never-written.hdf"),
]
