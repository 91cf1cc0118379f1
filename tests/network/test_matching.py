"""Which axes of two sources are taken for one, by behavior version."""

import numpy as np
import pytest
from harness import Net, assert_close, compiled, linear

from returnn_tf.compat.dims import FeatureDim
from returnn_tf.errors import UserError
from returnn_tf.tensor import BATCH

ROWS, COLUMNS = FeatureDim("rows", 3), FeatureDim("columns", 3)
LAYERS = {
    "one": linear("data", 1),
    "three": linear("data", 3),
    "six": linear("data", 6),
    "rows": {"class": "linear", "from": "data", "out_dim": ROWS},
    "columns": {"class": "linear", "from": "data", "out_dim": COLUMNS},
    "per_sequence": {"class": "reduce", "from": "data", "mode": "max", "axis": "T"},
    "per_frame": {"class": "reduce", "from": "data", "mode": "max", "axis": "F"},
    "labels": linear("data:classes", 6),
}


def product(*sources, **options):
    return {**LAYERS, "output": {"class": "combine", "kind": "mul", "from": sources, **options}}


@pytest.mark.parametrize(
    ("network", "version", "template"),
    [
        (product("data", "six"), 30, "[B, T, F(6)]"),
        (product("one", "data"), 10, "[B, T, F(6)]"),
        (product("rows", "columns"), 15, "[B, T, F(3)]"),
        (product("rows", "three"), 30, "[B, T, F(3)]"),
        (product("rows", "columns", allow_broadcast_all_sources=True), 16, "[B, T, F(3), columns(3)]"),
        (product("per_frame", "per_sequence"), 3, "[B, T, F(6)]"),
    ],
)
def test_axes_that_match(network, version, template):
    assert repr(compiled(network, behavior_version=version).layers["output"].value) == template


@pytest.mark.parametrize(
    ("network", "version", "words"),
    [
        (product("data", "three"), 0, "'three' and 'data' differ"),
        (product("one", "data"), 11, "differ"),
        (product("rows", "columns"), 16, "out_shape"),
        (product("per_frame", "per_sequence"), 4, "behavior_version 4"),
        (product("per_frame", "per_sequence", allow_broadcast_all_sources=False), 0, "allow_broadcast_all_sources"),
        (product("rows", "three", out_shape={BATCH, ROWS}), 21, "out_shape has"),
        (product("data", "data:classes"), 0, "float32 and int32"),
        ({"output": {"class": "copy"}}, 1, '"from"'),
        ({"output": {"class": "reduce", "from": "data", "mode": "max", "axis": -1}}, 5, "no numbers"),
        ({"output": {"class": "reduce", "from": "data", "mode": "max", "axis": "static:0"}}, 7, "no order"),
    ],
)
def test_axes_that_do_not(network, version, words):
    with pytest.raises(UserError, match=words):
        compiled(network, behavior_version=version)


def test_size_target_makes_two_time_axes_one_and_checks_their_lengths():
    network = product("data", "labels")
    network["labels"] = {**LAYERS["labels"], "size_target": "data"}
    net = Net(network)
    sequences = net.sequences([3, 2])
    embed = net.values["labels/W"] + net.values["labels/b"]
    assert_close(net.forward(sequences), [s["data"] * embed[s["classes"]] for s in sequences])
    sequences[1]["classes"] = np.zeros(1, "int32")
    with pytest.raises(UserError, match=r"size_target must have the same length.*1 and 2.*seq-1"):
        net.forward(sequences)
