import functools

import harness
import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, assert_independent_of_batch, compiled, linear
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.errors import UserError
from returnn_tf.network import Mode

Net = functools.partial(harness.Net, eager=True)
PLACES = st.none() | st.integers(-7, 7)


def net_of(name, source="data", **options):
    return Net({"output": {"class": name, "from": source, **options}})


def assert_gives(net, reference, lengths=(7, 1, 4), key="data"):
    sequences = net.sequences(lengths)
    assert_close(net.forward(sequences), [reference(sequence[key]) for sequence in sequences])


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(PLACES, PLACES, st.sampled_from([None, 2, 3, -1, -2]), st.sampled_from("TTF"))
def test_slice_is_pythons(start, end, step, axis):
    net, part = net_of("slice", axis=axis, slice_start=start, slice_end=end, slice_step=step), slice(start, end, step)
    assert_gives(net, lambda x: x[part] if axis == "T" else x[:, part], [9, 0, 1, 4, 6])


@pytest.mark.parametrize(("mode", "numpy_mode"), [("reflect",) * 2, ("symmetric",) * 2, ("replication", "edge")])
def test_pad_modes_are_numpys(mode, numpy_mode):
    net = net_of("pad", axes="T", padding=(2, 5), mode=mode)
    assert_gives(net, lambda x: np.pad(x, [(2, 5), (0, 0)], numpy_mode))


@pytest.mark.parametrize(("kind", "norm"), [(1, None), (2, "ortho"), (3, None), (3, "ortho"), (4, None), (4, "ortho")])
def test_dct_is_tensorflows(kind, norm):
    assert_gives(net_of("dct", type=kind, norm=norm), lambda x: tf.signal.dct(x, kind, norm=norm).numpy(), [3])


def test_cubic_resizing_is_tensorflows():
    def resized(x):
        return tf.compat.v1.image.resize_bicubic(x[None, :, None], (2 * len(x), 1))[0, :, 0]

    assert_gives(net_of("resize", axis="T", factor=2, kind="cubic"), resized)


def test_top_k_over_two_axes_gives_the_places_on_each():
    network = {
        "top": {"class": "top_k", "from": "data", "axis": ["T", "F"], "k": 3},
        "frames": {"class": "gather", "from": "data", "axis": "T", "position": "top/indices0"},
        "output": {"class": "gather", "from": "frames", "axis": "dim:6", "position": "top/indices1"},
    }
    assert_gives(Net(network), lambda x: np.sort(x, None)[:-4:-1])


@pytest.mark.parametrize("moves", [False, True])
def test_in_a_step_cumsum_and_window_see_the_steps_so_far(moves):
    unit = {
        "sum": {"class": "cumsum", "from": "data:source"},
        "output": {"class": "window", "from": "sum", "window_size": 2, "window_right": 0},
    }
    net = Net({"output": {"class": "rec", "from": "data", "unit": unit, "optimize_move_layers_out": moves}})
    assert_gives(net, lambda x: np.stack([x.cumsum(0) - x, x.cumsum(0)], 1))


@pytest.mark.parametrize("moves", [False, True])
def test_lengths_may_differ_from_step_to_step(moves):
    unit = {
        "rest": {"class": "slice_nd", "from": "base:data", "start": ":i", "size": None},
        "twice": {"class": "concat", "from": [("rest", "T"), ("rest", "T")]},
        "output": {"class": "reduce", "from": "twice", "mode": "sum", "axis": "T"},
    }
    net = Net({"output": {"class": "rec", "from": "data", "unit": unit, "optimize_move_layers_out": moves}})
    assert_gives(net, lambda x: 2 * x[::-1].cumsum(0)[::-1])


def test_an_lstm_sees_each_chunk_as_a_sequence():
    lstm = {"class": "rec", "unit": "nativelstm2", "n_out": 3, "direction": -1}
    chunked = Net(
        {
            "chunks": {"class": "time_chunking", "from": "data", "chunk_size": 3, "chunk_step": 3},
            "lstm": {**lstm, "from": "chunks"},
            "output": {"class": "time_unchunking", "from": "lstm", "chunking_layer": "chunks"},
        }
    )
    plain = Net({"lstm": {**lstm, "from": "data"}}, layer="lstm")
    assert_gives(
        chunked, lambda x: np.concatenate(plain.forward([{"data": x[i : i + 3]} for i in range(0, len(x), 3)]))
    )


def test_batch_norm_trains_on_the_real_frames_of_the_whole_batch():
    network = {"output": {"class": "batch_norm", "from": "data", "masked_time": True, "use_shift": False}}
    net = Net(network, mode=Mode(train=True), values={"output/batch_norm/v2_gamma": np.ones(6)}, behavior_version=12)
    sequences = net.sequences([5, 0, 2])
    frames = np.concatenate([sequence["data"] for sequence in sequences])
    assert_close(np.concatenate(net.forward(sequences)), (frames - frames.mean(0)) / np.sqrt(frames.var(0) + 1e-3))
    updates = net.run("updates", lambda: net.network.assignments, sequences)
    for name, found in (("mean", frames.mean(0)), ("variance", frames.var(0))):
        key = f"output/batch_norm/v2_{name}"
        assert_close(updates[key], 0.9 * net.values[key] + 0.1 * found)


def test_old_batch_norm_stores_nothing_in_forward_and_keeps_sequences_apart():
    network = {"output": linear("data", 3, batch_norm=True)}
    net = Net(network)
    assert not net.network.assignments
    assert_independent_of_batch(net, net.sequences([5, 0, 2]), gradients=False)
    assert len(compiled(network, mode=Mode(score=True)).assignments) == 2


@pytest.mark.parametrize(
    ("layer", "version", "template"),
    [
        ({"class": "window", "window_size": 3}, 18, "[output:window(3), T, B, F(6)]"),
        ({"class": "merge_dims", "axes": "except_batch"}, 0, "[B, T]"),
        ({"class": "split_dims", "axis": "F", "dims": (-1, 4), "pad_to_multiples": True}, 0, "F(4)]"),
        ({"class": "expand_dims", "axis": "F"}, 0, "(6), F(1)]"),
        ({"class": "reinterpret_data", "set_axes": {"T": "F"}}, 0, "T(6)]"),
        ({"class": "transposed_conv", "filter_size": [2], "n_out": 3, "output_padding": 1}, 0, "[B, T, F(3)]"),
    ],
)
def test_templates(layer, version, template):
    network = compiled({"output": {"from": "data", **layer}}, outputs=["output"], behavior_version=version)
    assert repr(network.layers["output"].value.data).endswith(template)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({"class": "split_dims", "axis": "F", "dims": (4, -1)}, "6 entries do not split"),
        ({"class": "split_dims", "axis": "F", "dims": (-1, -1)}, "at most one -1"),
        ({"class": "split_dims", "axis": "T", "dims": (2, 3)}, "with a -1"),
        ({"class": "split", "size_splits": [1, 2]}, "do not split into parts"),
        ({"class": "split", "axis": "T", "num_splits": 2}, "fixed size"),
        ({"class": "squeeze", "axis": "F"}, "size 1"),
        ({"class": "expand_dims", "axis": "X"}, "goes at"),
        ({"class": "transpose", "perm": {"T": "F"}}, "cannot fill the places"),
        ({"class": "slice", "axis": "T", "slice_step": 0}, "cannot be 0"),
        ({"class": "slice", "axis": "B", "slice_end": 1}, "cannot be the batch"),
        ({"class": "gather", "axis": "F", "position": 6}, "no place 6"),
        ({"class": "gather", "axis": "F", "position": "data"}, "needs integers"),
        ({"class": "top_k", "axis": "F", "k": 7}, "7 best"),
        ({"class": "pad", "axes": "T", "padding": (1, -1)}, "from 0 up"),
        ({"class": "window", "window_size": 3, "window_left": 2, "window_right": 2}, "must add up"),
        ({"class": "reinterpret_data", "set_sparse": True}, "must be integers"),
        ({"class": "unflatten_batch"}, "does not come from merging"),
        ({"class": "time_unchunking", "chunking_layer": "data"}, "time_chunking layer"),
        ({"class": "resize", "axis": "T", "factor": 2, "kind": "fill"}, "needs a fill_value"),
        ({"class": "stft", "frame_size": 4, "frame_shift": 2}, "one channel"),
        ({"class": "mel_filterbank"}, "513 real bins"),
        ({"class": "norm", "axes": "F", "param_shape": "T"}, "fixed size"),
        ({"class": "batch_norm", "momentum": 2}, "between 0 and 1"),
        ({"class": "layer_norm", "from": "data:classes"}, "Embed the labels"),
    ],
)
def test_mistakes_are_named(layer, words):
    with pytest.raises(UserError, match=words):
        compiled({"output": {"from": "data", **layer}})
