import numpy as np
import pytest
import tensorflow as tf
from harness import Net, assert_close, assert_independent_of_batch, compiled, linear

from returnn_tf.errors import UserError
from returnn_tf.network import Mode

LONG = {
    "length": {"class": "length", "from": "data"},
    "longest": {"class": "reduce", "from": "length", "mode": "max", "axis": "B"},
    "long": {"class": "compare", "from": "longest", "kind": "greater", "value": 3},
}
COPY = {"class": "copy", "from": "data"}


def cond(condition, true_layer, false_layer):
    return {"class": "cond", "from": [], "condition": condition, "true_layer": true_layer, "false_layer": false_layer}


def if_long(true_layer, false_layer, **more):
    return {**LONG, **more, "output": cond("long", true_layer, false_layer)}


def block(**layers):
    return {"class": "subnetwork", "from": [], "subnetwork": layers}


@pytest.mark.parametrize("train", [True, False])
def test_a_known_condition_picks_a_branch_and_both_have_parameters(train):
    network = {"output": cond({"class": "train_flag"}, linear("data", 2, loss="as_is"), COPY)}
    found = compiled(network, mode=Mode(train=train, score=True))
    assert found.layers["output"].value.feature.size == (2 if train else 6)
    assert (set(found.parameters), len(found.scores)) == ({"output/W", "output/b"}, train)


def test_the_other_branch_is_not_run():
    def fails(source, **_):
        return tf.debugging.check_numerics(source(0) / 0, "the other branch ran")

    net = Net(if_long({"class": "eval", "from": "hidden", "eval": fails}, "hidden", hidden=linear("data", 2)))
    assert_close(
        net.gradients(net.sequences([3, 1])),
        Net({"hidden": linear("data", 2)}, layer="hidden").gradients(net.sequences([3, 1])),
    )
    with pytest.raises(UserError, match="the other branch ran"):
        net.forward(net.sequences([4, 1]))


def test_branches_may_differ_in_their_lengths():
    net = Net(if_long({"class": "slice", "from": "data", "axis": "T", "slice_step": 2}, COPY))
    for lengths, step in (([5, 0, 2], 2), ([3, 0, 2], 1)):
        sequences = net.sequences(lengths)
        assert_close(net.forward(sequences), [sequence["data"][::step] for sequence in sequences])


def test_a_branch_may_hold_a_loop():
    unit = {"output": {"class": "combine", "kind": "add", "from": ["prev:output", "data:source"]}}
    net = Net(if_long({"class": "rec", "from": "data", "unit": unit}, COPY))
    sequences = net.sequences([4, 2])
    assert_close(net.forward(sequences), [sequence["data"].cumsum(0) for sequence in sequences])


@pytest.mark.parametrize("varies", [True, False])
def test_in_a_loop(varies):
    """A condition that is the same at every step lets the layer leave the loop."""
    unit = {
        "early": {"class": "compare", "from": ":i" if varies else "base:step", "kind": "less", "value": 2},
        "chosen": cond("early", linear("data:source", 6, with_bias=False), {"class": "copy", "from": "data:source"}),
        "output": {"class": "combine", "kind": "add", "from": ["prev:output", "chosen"]},
    }
    net = Net({"step": {"class": "global_train_step"}, "output": {"class": "rec", "from": "data", "unit": unit}})
    sequences, mapped = net.sequences([4, 1]), 2 if varies else 9
    frames = [
        np.vstack([s["data"][:mapped] @ net.values["output/rec/chosen/W"], s["data"][mapped:]]) for s in sequences
    ]
    assert_close(net.forward(sequences), [x.cumsum(0) for x in frames])
    assert_independent_of_batch(net, sequences)


def test_a_branch_may_keep_the_value_of_the_step_before():
    early = {"class": "compare", "from": ":i", "kind": "less", "value": 2}
    unit = {"output": cond(early, {"class": "copy", "from": "data:source"}, {"class": "copy", "from": "prev:output"})}
    net = Net({"output": {"class": "rec", "from": "data", "unit": unit}})
    sequences = net.sequences([4])
    assert_close(net.forward(sequences), [sequences[0]["data"][[0, 1, 1, 1]]])


def test_only_the_chosen_branch_updates_what_is_stored():
    mean = {"class": "accumulate_mean", "from": "data", "exp_average": 1.0}
    net = Net(if_long(mean, {"class": "constant", "shape": (6,)}), mode=Mode(train=True))
    short, long = net.sequences([3]), net.sequences([4])
    for sequences, value in ((short, net.values["output/mean_1"]), (long, long[0]["data"].mean(0))):
        assert_close(net.run("stored", lambda: net.network.assignments, sequences), {"output/mean_1": value})


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (if_long(linear("data", 2), COPY), "must have one type"),
        (if_long(linear("data", 6, loss="as_is"), COPY), "cannot hold a loss"),
        (if_long(block(output=linear("base:dta", 6)), COPY), "no layer 'dta'"),
        ({**LONG, "output": cond({"class": "compare", "from": "length", "value": 3}, COPY, COPY)}, "switch"),
    ],
)
def test_mistakes(network, words):
    with pytest.raises(UserError, match=words):
        compiled(network)
