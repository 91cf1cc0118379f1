import functools

import harness
import numpy as np
import pytest
import tensorflow as tf
from harness import assert_close, assert_independent_of_batch, compiled, linear
from hypothesis import given, settings
from hypothesis import strategies as st
from window_references import convolved, pooled

from returnn_tf.errors import UserError
from returnn_tf.network import Mode

Net = functools.partial(harness.Net, eager=True)
QUICK = settings(max_examples=20, deadline=None, derandomize=True, database=None)
WINDOWS = {
    "size": st.integers(1, 5),
    "stride": st.integers(1, 3),
    "dilation": st.sampled_from([1, 1, 2, 3]),
    "padding": st.sampled_from(["same", "same", "valid", 1, 3]),
    "lengths": st.lists(st.integers(0, 11), min_size=2, max_size=4),
}


def conv(n_out, filter_size, padding="same", source="data", **options):
    return {"class": "conv", "from": source, "n_out": n_out, "filter_size": filter_size, "padding": padding, **options}


def assert_alone_and_batched(net, lengths, reference):
    sequences = net.sequences(lengths)
    wanted = [reference(sequence["data"]) for sequence in sequences]
    assert_close(net.forward(sequences), wanted)
    assert_close([net.forward([sequence])[0] for sequence in sequences], wanted)


@QUICK
@given(**WINDOWS, groups=st.sampled_from([1, 2, 6]), outside=st.sampled_from([0, 1.5]))
def test_conv_is_its_definition(size, stride, dilation, padding, lengths, groups, outside):
    options = {"strides": stride, "dilation_rate": dilation, "groups": groups, "mask_value": outside}
    net = Net({"output": conv(12, (size,), padding, **options)})
    weights = net.values["output/W"]
    assert_alone_and_batched(net, lengths, lambda x: convolved(x, weights, stride, dilation, padding, outside))


@QUICK
@given(**WINDOWS, mode=st.sampled_from(["max", "avg"]), outside=st.sampled_from([None, None, 0.5]))
def test_pool_is_its_definition(size, stride, dilation, padding, lengths, mode, outside):
    options = {"pool_size": (size,), "strides": stride, "dilation_rate": dilation, "padding": padding}
    net = Net({"output": {"class": "pool", "from": "data", "mode": mode, "mask_value": outside, **options}})
    assert_alone_and_batched(net, lengths, lambda x: pooled(x, mode, size, stride, dilation, padding, outside))


@pytest.mark.parametrize(
    "layer",
    [
        conv(4, (3,), source="in", groups=2, dilation_rate=2),
        conv(12, (3,), source="in", groups=6, strides=2),
        conv(6, (2,), source="in", groups=6, dilation_rate=3, strides=2),
        conv(2, (3, 2), source="in", input_split_feature_dim=2, groups=2, strides=(2, 1)),
        {"class": "pool", "from": "in", "mode": "avg", "pool_size": (2,), "dilation_rate": 3, "padding": "same"},
    ],
    ids=["grouped, dilated", "depthwise, strided", "depthwise, dilated", "depthwise in 2D", "dilated mean"],
)
def test_gradients_are_finite_differences(layer):
    net = Net({"in": linear("data", 6), "output": layer})
    sequences = net.sequences([7, 1, 0, 4])
    assert_independent_of_batch(net, sequences)
    for name, gradient in net.gradients(sequences).items():
        if name is not None:
            index = np.unravel_index(abs(gradient).argmax(), gradient.shape)
            assert_close(gradient[index], net.numeric_gradient(sequences, name, index, 3e-3), 1e-3)


def test_depthwise_2d_with_unequal_strides_is_tensorflows_convolution():
    net = Net({"output": conv(4, (3, 2), input_split_feature_dim=2, groups=2, strides=(2, 1))})
    weights = net.values["output/W"] * np.repeat(np.eye(2, dtype="float32"), 2, axis=1)
    assert_alone_and_batched(net, [5, 8], lambda x: tf.nn.conv2d(x.reshape(1, -1, 3, 2), weights, (2, 1), "SAME")[0])


def test_a_masked_max_pool_ahead_of_a_blstm_trains():
    lstm = {"class": "rec", "unit": "nativelstm2", "from": "pool", "n_out": 4}
    network = {
        "in": linear("data", 5),
        "pool": {"class": "pool", "from": "in", "mode": "max", "pool_size": (3,), "strides": 1, "padding": "same"},
        "forward": {**lstm, "direction": 1},
        "backward": {**lstm, "direction": -1},
        "output": {"class": "softmax", "from": ["forward", "backward"], "loss": "ce", "target": "classes"},
    }
    network["pool"] |= {"use_time_mask": True, "mask_value": -np.inf}
    net = Net(network, mode=Mode(train=True, score=True))
    sequences = net.sequences([9, 2, 0, 5])
    gradients = net.gradients(sequences)
    assert all(np.isfinite(gradient).all() and gradient.any() for gradient in gradients.values())
    assert_independent_of_batch(net, sequences)
    stepped = {name: value - 0.02 * gradients[name] for name, value in net.values.items()}
    after = Net(network, mode=Mode(train=True, score=True), values=stepped).gradients(sequences)
    assert after[None] < gradients[None]


def test_filter_perm_tells_axes_of_one_size_apart():
    network = {
        "filter": {"class": "variable", "shape": (6, 6, 3)},
        "output": conv(6, (3,), filter="filter", filter_perm={"static:0": "static:2", "static:2": "static:0"}),
    }
    net = Net(network)
    assert_alone_and_batched(net, [4, 2], lambda x: convolved(x, net.values["filter/filter"].T))


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        (conv(4, (3,), groups=4), "4 groups"),
        (conv(4, (3, 3)), "has 2 axes"),
        (conv(4, (0,)), "at least 1"),
        (conv(4, (3,), strides=(1, 2)), "one entry for each"),
        (conv(4, (3,), source="data:classes"), "Embed the labels"),
        (conv(4, (3,), filter="data"), "filter needs the axes"),
        (conv(4, (3,), filter_perm=["F"]), "no filter to reorder"),
    ],
)
def test_mistakes_are_named(layer, words):
    with pytest.raises(UserError, match=words):
        compiled({"output": layer})
