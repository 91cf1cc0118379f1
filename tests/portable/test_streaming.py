"""Chunks give the offline result for whatever is causal, and all else is refused by the layer's name."""

from pathlib import Path

import numpy as np
import pytest
from exporting import attention, chain, conv, lstm, pad
from harness import Net, assert_close, compiled, linear, padded
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.errors import UserError
from returnn_tf.export.onnx import files
from returnn_tf.export.streaming import chunk_function
from returnn_tf.tensor import Dim


def rec(unit, **options):
    return {"class": "rec", "unit": unit, **options}


def code(text, **options):
    return {"class": "eval", "eval": text, **options}


def pool(mode, size, padding="valid", **options):
    return {"class": "pool", "mode": mode, "pool_size": (size,), "padding": padding, **options}


def window(size, **options):
    return [{"class": "window", "window_size": size, **options}, {"class": "merge_dims", "axes": "static"}]


def banded(condition):
    """Attention by hand, where the query at q sees the keys at k for which the condition holds."""
    keys = Dim.unique("keys")
    return {
        "keys": {"class": "reinterpret_data", "from": "data", "set_dim_tags": {"T": keys}},
        "energy": {"class": "dot", "from": ["data", "keys"], "red1": "F", "red2": "F", "var1": "T", "var2": "T"},
        "q": {"class": "range_in_axis", "from": "data", "axis": "T"},
        "k": {"class": "range_in_axis", "from": "keys", "axis": "T"},
        "seen": code(condition, **{"from": ["q", "k"]}),
        "masked": {"class": "switch", "condition": "seen", "true_from": "energy", "false_from": -1e30},
        "weights": {"class": "softmax_over_spatial", "from": "masked", "axis": keys},
        "output": {"class": "dot", "from": ["weights", "keys"], "reduce": keys},
    }


LAST_THREE = "tf.logical_and(tf.less_equal(source(1), source(0)), tf.greater(source(1), source(0) - 3))"
LEFT = attention(attention_left_only=True)
TRANSFORMER_STEP = chain(
    {"class": "positional_encoding", "add_to_input": True},
    {"class": "relative_positional_encoding", "n_out": 2},
    {**LEFT, "from": "l0", "key_shift": "l1"},
    linear(["l2", "prev:l2"], 3),
    source="data:source",
)
FEEDBACK = chain(
    {"class": "positional_encoding", "add_to_input": True},
    linear(["l0", "prev:output"], 3, "tanh", initial_output=1),
    source="data:source",
)

BLOCKS = {
    "lstm": [lstm(initial_state="var")],
    "gru": [lstm(unit="gru", initial_state="ones")],
    "conv": [pad(2), conv(3, activation="tanh")],
    "dilated conv": [pad(6), conv(3, dilation_rate=3)],
    "strided conv": [pad(3), conv(4, strides=3)],
    "conv that skips frames": [pad(1), conv(2, strides=4)],
    "conv without padding": [conv(3)],
    "padded at both ends and cut": [conv(3, 2), {"class": "slice", "axis": "T", "slice_end": -2}],
    "first frame repeated": [pad(2, mode="replication"), conv(3)],
    "max pool": [pad(2, value=-1), pool("max", 3, strides=2)],
    "mean pool": [pool("avg", 2)],
    "attention": [LEFT],
    "positions": [{"class": "positional_encoding", "add_to_input": True}],
    "window": window(3, window_right=0),
    "strided window": window(4, window_right=0, stride=2),
    "delay": [{"class": "shift_axis", "axis": "T", "amount": 2, "pad_value": 0.5}],
    "every other frame": [{"class": "slice", "axis": "T", "slice_start": 1, "slice_step": 2}],
    "prefix": [{"class": "prefix_in_time", "prefix": 1, "repeat": 2}],
    "repeat": [{"class": "repeat", "repetitions": 2}],
    "cumsum": [{"class": "cumsum"}, {"class": "activation", "activation": "tanh"}],
    "loop with feedback": [rec(FEEDBACK)],
    "loop that stays whole": [rec(FEEDBACK, optimize_move_layers_out=False)],
    "attention in a loop": [rec(TRANSFORMER_STEP, optimize_move_layers_out=False)],
}
CAUSAL = {name: chain(*layers) for name, layers in BLOCKS.items()} | {
    "residual": chain(pad(2), conv(3, n_out=6), {"class": "combine", "kind": "add", "from": ["data", "l1"]}),
    "attention to the last three frames": banded(LAST_THREE),
    "labels": chain(
        linear("data:classes", 3),
        lstm(initial_state="keep_over_epoch"),
        {"class": "reduce", "mode": "argmax", "axis": "F"},
    ),
    "two streams": chain(
        linear("data:classes", 3), {"class": "reinterpret_data", "size_base": "data"}, lstm(**{"from": ["l1", "data"]})
    ),
    "code": chain(code("tf.nn.l2_normalize(tf.clip_by_value(source(0), -1, 1), -1)"), lstm()),
    "over features too": chain(pad(1), {**conv(2), "filter_size": (2, 3), "input_add_feature_dim": True}),
}
AHEAD = {
    "backward lstm": ([lstm(direction=-1)], "runs backwards"),
    "backward gru": ([lstm(unit="gru", direction=-1)], "where the sequence ends"),
    "strided convs": ([conv(3, "same", strides=2)] * 2, "where the sequence ends"),
    "centred conv": ([conv(3, "same")], "looks ahead"),
    "padding on the right": ([pad(2, 1), conv(4)], "looks ahead"),
    "pool of a last odd frame": ([pool("max", 2, "same")], "looks ahead"),
    "centred window": (window(3), "looks ahead"),
    "attention": ([attention()], "attention_left_only"),
    "norm over time": ([{"class": "norm", "axes": "T"}], "all frames"),
    "next frame": ([{"class": "shift_axis", "axis": "T", "amount": -1, "adjust_size_info": False}], "looks ahead"),
    "last frames": ([{"class": "slice", "axis": "T", "slice_start": -3}], "where the sequence ends"),
    "code": ([code("source(0) - tf.reduce_mean(source(0), [0, 1], keepdims=True)")], "each frame alone"),
    "code that reverses": ([code("source(0)[::-1, ::-1]")], "each frame alone"),
}


class Stream:
    """A chunk function in ONNX Runtime, which starts many times faster than a traced one."""

    def __init__(self, net, rows):
        self.net, self.function = net, chunk_function(net.network, ["output"])
        files.write(Path("chunk.onnx"), {"chunk": self.function}, {**net.values, "global_step": np.int64(0)})
        self.call = files.read(Path("chunk.onnx"), {"chunk": self.function})["chunk"]
        states = {name: op.data for name, op in self.function.inputs.items() if name.startswith("state_")}
        self.state = {name: np.zeros([rows, *(d.size or 0 for d in x.dims[1:])], x.dtype) for name, x in states.items()}

    def feed(self, chunks):
        inputs = dict(self.state)
        for key, stream in self.net.network.extern_data.streams.items():
            inputs[key], lengths = padded([chunk[key] for chunk in chunks], stream.data)
            inputs[f"{key}_lengths"] = lengths[0]
        out = self.call(inputs)
        self.state = {name: out[f"next_{name}"] for name in self.state}
        assert out["output"].shape[1] == out["output_lengths"].max()
        return [x[:n] for x, n in zip(out["output"], out["output_lengths"], strict=True)]

    def run(self, sequences, seed=0):
        """Each row gets chunks of its own sizes, some of them empty."""
        rng, pieces, done = np.random.default_rng(seed), [], np.zeros(len(sequences), int)
        while any(n < len(sequence["data"]) for n, sequence in zip(done, sequences, strict=True)):
            ends = done + rng.choice([0, 1, 1, 2, 7], len(done))
            pieces.append(
                self.feed([{k: x[a:b] for k, x in s.items()} for s, a, b in zip(sequences, done, ends, strict=True)])
            )
            done = ends
        return [np.concatenate(row) for row in zip(*pieces, strict=True)]


def assert_streams(network, seed=0):
    net = Net(network)
    net.eager = not net.network.kept
    sequences = net.sequences([23, 1, 12])
    assert_close(Stream(net, 3).run(sequences, seed), net.forward(sequences), 1e-4)


@pytest.mark.parametrize("name", CAUSAL)
def test_ragged_chunks_give_the_offline_result(name):
    assert_streams(CAUSAL[name])


# Alone, a sequence that has become empty still gets its padding. A stream gives nothing before it has a frame.
SHORTENING = {"conv without padding", "mean pool", "every other frame"}


@settings(max_examples=12)
@given(
    st.lists(st.sampled_from(sorted(BLOCKS.keys() - SHORTENING)), min_size=1, max_size=4),
    st.sampled_from(sorted(BLOCKS)),
    st.integers(0, 99),
)
def test_any_composition_of_causal_layers_streams(names, last, seed):
    assert_streams(chain(*(layer for name in [*names, last] for layer in BLOCKS[name])), seed)


def test_a_row_of_zeros_starts_a_new_sequence():
    net = Net(chain(pad(2), conv(3), lstm(initial_state="var"), LEFT), eager=True)
    stream, (long, first, second) = Stream(net, 2), net.sequences([12, 5, 7])
    before, _ = stream.feed([{key: x[:5] for key, x in long.items()}, first])
    for state in stream.state.values():
        state[1] = 0
    after, anew = stream.feed([{key: x[5:] for key, x in long.items()}, second])
    assert_close([np.concatenate([before, after]), anew], net.forward([long, second]))


def state_shapes(network):
    inputs = chunk_function(compiled(network), ["output"]).inputs
    return {name: [dim.size for dim in op.data.dims[1:]] for name, op in inputs.items() if name.startswith("state_")}


def test_the_state_is_no_more_than_is_needed():
    shapes = state_shapes(chain(linear("data", 3), pad(4), conv(3, dilation_rate=2), lstm(5)))
    assert shapes == {"state_frames": [], "state_l0_past": [4, 3], "state_output_c": [5], "state_output_h": [5]}
    assert list(state_shapes(banded(LAST_THREE)).values()) == [[], [2, 6]]


@pytest.mark.parametrize("name", AHEAD)
def test_the_layer_that_looks_ahead_is_named(name):
    layers, reason = AHEAD[name]
    with pytest.raises(UserError, match=f"layer 'l2' .* cannot be streamed.*{reason}"):
        chunk_function(compiled(chain(pad(1), conv(2), *layers, lstm(), linear(f"l{2 + len(layers)}", 3))), ["output"])


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (banded("tf.less_equal(source(1), source(0) + 1)"), "'weights' .* looks ahead"),
        (
            chain(rec(chain(linear(["data:source", "prev:output"], 3), LEFT, {"class": "copy", "n_out": 6}))),
            "'output' .* feeds back",
        ),
        (chain(lstm(), {"class": "get_last_hidden_state"}), "'output' .* cannot be streamed"),
        (chain({"class": "subnetwork", "subnetwork": chain(conv(3, "same"), lstm())}), "'output/l0' .* looks ahead"),
    ],
)
def test_other_refusals(network, message):
    with pytest.raises(UserError, match=message):
        chunk_function(compiled(network), ["output"])
