import numpy as np
from harness import linear
from layer_table import Row
from references import gru, lstm, mdlstm, twod_lstm

from returnn_tf.tensor import Dim

LSTM = {"class": "rec", "unit": "nativelstm2", "from": "x", "n_out": 3}
SUMS = {
    "class": "rec",
    "from": "x",
    "unit": {"output": {"class": "combine", "kind": "add", "from": ["data:source", "prev:output"]}},
}
IS_LABEL = {"class": "compare", "from": "data:classes", "kind": "greater", "value": 1}
PICKED = {"class": "masked_computation", "from": "x", "mask": "is_label", "unit": {"class": "copy", "from": "data"}}


def native(x, p, name):
    return lstm(x @ p[f"{name}/rec/W"] + p[f"{name}/rec/b"], p[f"{name}/rec/W_re"])


def standard(s, p):
    kernel, bias = p["output/rec/lstm_cell/kernel"], p["output/rec/lstm_cell/bias"]
    return lstm(s["data"] @ kernel[:6] + bias, kernel[6:], order="ijfo", forget_bias=1)[0]


def unmasked(s, _):
    last = np.maximum.accumulate(np.where(s["classes"] > 1, np.arange(len(s["data"])), -1))
    return np.where(last[:, None] < 0, 0, s["data"][last])


def in_loop(**layers):
    return {"class": "rec", "from": "x", "unit": layers}


ROWS = [
    Row(LSTM, "[T, B, F(3)]", lambda s, p: native(s["data"], p, "output")[0]),
    Row({**LSTM, "direction": -1}, "[T, B, F(3)]", lambda s, p: native(s["data"][::-1], p, "output")[0][::-1]),
    Row({**LSTM, "unit": "gru", "direction": -1}, "[T, B, F(3)]", lambda s, p: gru(s["data"][::-1], p)[::-1]),
    Row({**LSTM, "unit": "layernormvariantslstm", "n_out": 5}, "[T, B, F(5)]"),
    Row({**LSTM, "unit": "basicrnn", "initial_state": "var"}, "[T, B, F(3)]"),
    Row({**LSTM, "unit": "zoneoutlstm", "unit_opts": {"zoneout_factor_cell": 0.3}}, "[T, B, F(3)]"),
    Row({**SUMS, "direction": -1}, "[T, B, F(6)]", lambda s, _: s["data"][::-1].cumsum(0)[::-1]),
    Row({"class": "rnn_cell", "unit": "LSTMBlock", "n_out": 3}, "[T, B, F(3)]", standard),
    Row(
        {"class": "get_last_hidden_state", "from": "lstm"},
        "[B, F(6)]",
        lambda s, p: np.concatenate(native(s["data"], p, "lstm")[1:]),
        {"lstm": LSTM},
    ),
    Row(
        {"class": "rec_last_output", "rec_layer": "sums", "sub_layer_name": "output"},
        "[B, F(6)]",
        lambda s, _: s["data"].sum(0),
        {"sums": SUMS},
    ),
    Row(
        {"class": "get_rec_accumulated", "from": "sums", "sub_layer": "output"},
        "[T, B, F(6)]",
        lambda s, _: s["data"].cumsum(0),
        {"sums": SUMS},
    ),
    Row(
        {**in_loop(output={"class": "rec_unstack", "from": "base:x"}), "from": []},
        "[T, B, F(6)]",
        lambda s, _: s["data"],
    ),
    Row(
        in_loop(
            so_far={"class": "cum_concat", "from": "data:source", "out_spatial_dim": Dim.unique("past")},
            output={"class": "reduce", "from": "so_far", "mode": "max", "axis": "T"},
        ),
        "[T, B, F(6)]",
        lambda s, _: np.maximum.accumulate(s["data"]),
    ),
    Row(
        {"class": "cum_concat", "out_spatial_dim": Dim.unique("past")},
        "[B, T, time, F(6)]",
        lambda s, _: np.tri(len(s["data"])).T[:, :, None] * s["data"][:, None],
    ),
    Row(PICKED, "[B, T, F(6)]", lambda s, _: s["data"][s["classes"] > 1], {"is_label": IS_LABEL}),
    Row(
        {"class": "unmask", "from": "picked", "mask": "is_label"},
        "[B, T, F(6)]",
        unmasked,
        {"is_label": IS_LABEL, "picked": PICKED},
    ),
    Row(
        in_loop(is_label=IS_LABEL, output={**PICKED, "from": "data:source"}),
        "[T, B, F(6)]",
        unmasked,
    ),
    Row(
        {"class": "twod_lstm", "from": ["x", "words"], "n_out": 3},
        "[B, T, F(3)]",
        lambda s, p: twod_lstm(s["data"], p["words/W"][s["labels"]] + p["words/b"], p, "output"),
        {"words": linear("data:labels", 2)},
    ),
    Row(
        {"class": "mdlstm", "from": "image", "n_out": 3},
        "[B, T, time:var:extern_data:labels, F(3)]",
        lambda s, p: mdlstm(s["data"][:, None] + (p["words/W"][s["labels"]] + p["words/b"]), p),
        {"words": linear("data:labels", 6), "image": {"class": "combine", "kind": "add", "from": ["x", "words"]}},
    ),
]
