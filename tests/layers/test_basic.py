"""Options and mistakes of the basic layers, beyond their rows in the table."""

import logging

import numpy as np
import pytest
from harness import Net, assert_close, compiled, linear

from returnn_tf.cluster.workers import Workers
from returnn_tf.compat.dims import FeatureDim, SpatialDim
from returnn_tf.datasets.hdf import HDFDataset
from returnn_tf.engine.effects import Effects
from returnn_tf.errors import UserError
from returnn_tf.log import log
from returnn_tf.network import Mode
from returnn_tf.tensor import BATCH

HELPERS = {
    "query": {"class": "reduce", "from": "data", "mode": "max", "axis": "T"},
    "matrix": {"class": "variable", "shape": (6, 2)},
    "five": linear("data", 5),
}
CLASSES = FeatureDim("classes", 9)


def network_of(name, source="data", **options):
    return {**HELPERS, "output": {"class": name, "from": source, **options}}


def dot(other, **options):
    return network_of("dot", ["data", other], **options)


@pytest.mark.parametrize(
    ("network", "version", "template"),
    [
        (dot("matrix"), 0, "[B, T, F(2)]"),
        (dot("query", red1=-1, red2=-1, var1="T", var2="T?"), 2, "[B, T, F(1)]"),
        (dot("query", red1="F", red2="F"), 3, "[B, T]"),
        (dot("query", reduce="F", add_var2_if_empty=True), 3, "[B, T, F(1)]"),
        (dot("data", reduce="F"), 21, "[B, T]"),
        (dot("five", reduce="T"), 21, "[B, feature:extern_data:data(6), F(5)]"),
        (network_of("constant", value=np.ones(2, "int64")), 0, "[F(2)] int64"),
        (network_of("constant", value=3, shape=[BATCH], sparse_dim=CLASSES), 0, "[B] sparse(9)"),
        (network_of("constant", shape=[CLASSES, 2], feature_dim=CLASSES), 0, "[F(9), output:axis1(2)]"),
        (network_of("length", add_time_axis=True, sparse=True), 0, "[B, T(1)] sparse(None)"),
        (network_of("variable", shape=[2], add_time_axis=True, add_batch_axis=True), 0, "[B, output:time(1), F(2)]"),
    ],
)
def test_templates(network, version, template):
    assert repr(compiled(network, behavior_version=version).layers["output"].value) == template


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (dot("matrix"), "needs reduce"),
        (dot("matrix", red1=-1, red2=0), "no numbers"),
        (dot("five", reduce="F"), "axes to sum over differ"),
        (dot("five", reduce="T", var1=None, var2=None), "not common to both"),
        (dot("data", reduce="F", var1="F"), "both summed over and kept"),
        (network_of("dot", reduce="F"), "two sources"),
        (network_of("reduce_out", mode="max", num_pieces=4), "groups of 4"),
        (network_of("gating", "five", activation=None), "no two halves"),
        (network_of("gating", activation=None, gate_activation="sigmod"), "gate_activation.*'sigmoid'"),
        (network_of("activation", activation="relu", opts={"alpha": 1}), "no option 'alpha'"),
        (network_of("cast", dtype="flaot"), "not a type"),
        (network_of("identity", ["data", "five"]), "one source"),
        (network_of("one_hot"), "needs labels"),
        (network_of("compare"), "nothing to compare"),
        (network_of("switch", condition="data", true_from=1, false_from=0), "must be bool"),
        (network_of("constant", value=[1, [2]]), "regular array"),
        (network_of("constant", value=[1, 2], shape=[3]), "must end in"),
        (network_of("constant", shape=[SpatialDim("other")]), "shape_deps"),
        (network_of("variable", shape=[BATCH]), "fixed size"),
        (network_of("variable_assign", var="matrix", value="query"), "cannot hold"),
        (network_of("variable_read", var="five"), "needs a variable"),
        (network_of("accumulate_mean", exp_average=0.1, axes="T"), "size is fixed"),
        (network_of("gradient", y="five", x="matrix"), "not computed from"),
        (network_of("scaled_grad", "data:classes", scale=2), "Only floats"),
        (network_of("random", shape=[2], distribution="uniform"), "needs either"),
        (network_of("random", shape=[2], distribution="normal", bound=1), "only mean and stddev"),
        (network_of("rand_int", shape=[2], maxval=0), "nothing to draw"),
        (network_of("eval", eval="source(0)", eval_for_output_loss=True), "sources that have a loss"),
    ],
)
def test_mistakes(network, words):
    with pytest.raises(UserError, match=f"layer 'output'.*{words}"):
        compiled(network, behavior_version=3)


def test_dot_pairs_the_axes_in_the_given_order():
    rows, columns = FeatureDim("rows", 2), FeatureDim("columns", 2)
    axes = {"red1": [rows, columns], "red2": [columns, rows]}
    net = Net(
        {"m": {"class": "variable", "shape": (rows, columns)}, **network_of("dot", ["m", "m"], **axes)},
        behavior_version=21,
    )
    assert_close(net.forward(net.sequences([1])), [np.trace(net.values["m/m"] @ net.values["m/m"])])


@pytest.mark.parametrize(
    ("options", "mean", "deviation", "limits"),
    [
        ({"distribution": "uniform", "minval": 1, "maxval": 4}, 2.5, 0.866, (1, 4)),
        ({"distribution": "uniform", "bound": 3}, 0, 1.732, (-3, 3)),
        ({"distribution": "uniform", "mean": 5, "stddev": 1}, 5, 1, (3.268, 6.732)),
        ({"distribution": "uniform", "minval": -2, "maxval": 3, "dtype": "int32"}, 0, 1.414, (-2, 2)),
        ({"distribution": "truncated_normal", "mean": 1, "stddev": 0.5}, 1, 0.44, (0, 2)),
    ],
)
def test_distributions(options, mean, deviation, limits):
    net = Net(network_of("random", shape=[40000], **options), eager=True)
    (x,) = net.forward(net.sequences([1]))
    assert (x.mean(), x.std(), x.min(), x.max()) == pytest.approx((mean, deviation, *limits), abs=0.03)


def test_what_draws_follow_from():
    options = {"a": {}, "b": {}, "c": {"seed": 1}, "d": {"seed": 1}, "e": {"static": True}}
    network = {
        name: {"class": "random", "shape": [1], "distribution": "normal", **more} for name, more in options.items()
    }
    net = Net({**network, "output": {"class": "copy", "from": list(network)}})
    first, other = (net.forward(net.sequences([1]), seed)[0] for seed in (1, 2))
    assert (len(set(first)), first[2] == first[3]) == (4, True)
    assert (first == other).tolist() == [False, False, False, False, True]


def test_wide_ranges_of_integers_have_no_gaps():
    net = Net(network_of("rand_int", shape=[1000], maxval=2**30))
    assert len(set(net.forward(net.sequences([1]))[0] % 8)) == 8


@pytest.mark.parametrize(
    ("layer", "gradient"),
    [
        ({"scale": -2}, [[-2, 10, -4], [-2, 0, 0]]),
        ({"scale": 2, "shift": 10, "scale_shift_by_sum_over_axis": "F"}, [[82, 70, 84], [12, 10, 10]]),
        ({"scale": 3, "clip_max_axis": "F"}, [[3, -5, 5], [1, 0, 0]]),
        (linear("x", 3, grad_filter=25.0), [[0, 0, 0], [1, 0, 0]]),
    ],
)
def test_changed_gradients(layer, gradient):
    """The stream is the gradient that arrives, for two sequences of one frame."""
    network = {
        "x": {"class": "copy", "from": "data:x"},
        "changed": {"class": "scaled_grad", "from": "x", **layer},
        "y": {"class": "combine", "kind": "mul", "from": ["changed", "data"]},
        "output": {"class": "gradient", "y": "y", "x": "x"},
    }
    values = {"changed/W": np.eye(3)} if "n_out" in layer else {}
    net = Net(network, {"data": {"shape": (3,)}, "x": {"shape": (3,)}}, values=values, eager=True)
    sequences = [{"data": np.float32(g), "x": np.zeros(3, "float32")} for g in ([1, -5, 2], [1, 0, 0])]
    assert_close(np.array(net.forward(sequences)), gradient)


def test_assignments_follow_one_another():
    network = {
        "v": {"class": "variable", "shape": (6,)},
        "two": {"class": "constant", "value": 2.0},
        "mean": {"class": "reduce", "from": "data", "mode": "mean", "axes": "bt"},
        "set": {"class": "variable_assign", "var": "v", "value": "mean"},
        "output": {
            "class": "variable_assign",
            "var": "v",
            "value": "two",
            "op": "add",
            "control_dependencies": ["set"],
        },
    }
    net = Net(network)
    sequences = net.sequences([3, 1])
    mean = np.vstack([sequence["data"] for sequence in sequences]).mean(0)
    assert_close(net.run("stored", lambda: net.network.assignments, sequences), {"v/v": mean + 2})


def test_a_mean_moves_only_in_training_and_only_by_real_frames():
    network = network_of("accumulate_mean", exp_average=0.25)
    assert not compiled(network, mode=Mode(score=True)).assignments
    net = Net(network, mode=Mode(train=True))
    old, sequences = net.values["output/mean_1"], net.sequences([0, 2])
    for batch, new in ((sequences, 0.75 * old + 0.25 * sequences[1]["data"].mean(0)), (sequences[:1], old)):
        assert_close(net.run("stored", lambda: net.network.assignments, batch), {"output/mean_1": new})


def test_the_losses_of_alignments_go_through_eval():
    def score(**alignments):
        network = {
            "probs": {"class": "softmax", "from": "data", "n_out": 5},
            "bw": {"class": "fast_bw", "from": "probs", "align_target": "ctc", "input_type": "prob"},
            **alignments,
            "output": {
                "class": "copy",
                "from": "probs",
                "loss": "via_layer",
                "loss_opts": {"align_layer": [*alignments, "bw"][0]},
            },
        }
        net = Net(network, mode=Mode(score=True), native=False, eager=True)
        return net.scores(net.sequences([6], classes=[2]))["score", "output"]

    mixed = {
        "class": "eval",
        "from": ["bw", "bw"],
        "eval": "source(0) + 2 * source(1) + 1",
        "eval_for_output_loss": True,
    }
    assert_close(score(mixed=mixed), 3 * score() + 1)


def run_taps(net, sequences):
    effects = Effects(net.network)
    with effects.receiving(Workers()) as deliver:
        deliver([f"seq-{i}" for i in range(len(sequences))], net.run("taps", lambda: effects.results, sequences))


def test_print_shows_each_sequence_without_padding(caplog, monkeypatch):
    monkeypatch.setattr(log, "propagate", True)
    with caplog.at_level(logging.INFO, log.name):
        net = Net(network_of("print", "data:classes", summarize=1, extra_print_args=["labels:"]))
        run_taps(net, [{"classes": np.int32(labels), "data": np.zeros((0, 6))} for labels in ([1, 2, 3], [0])])
    assert set(caplog.messages) == {"output seq-0 (3,) labels: [1 ... 3]", "output seq-1 (1,) labels: [0]"}


@pytest.mark.parametrize("extend", [False, True])
def test_hdf_dump_keeps_every_pass_and_on_request_what_was_there(tmp_path, extend):
    first, path = tmp_path / "first.hdf", tmp_path / "dump.hdf"

    def dumping(file):
        options = {"filename": str(file), "extra": {"classes": "data:classes"}, "extend_existing_file": extend}
        return Net(network_of("hdf_dump", **options))

    net = dumping(path)
    sequences = net.sequences([2, 3, 0, 1], classes=[1, 1, 2, 4])
    run_taps(dumping(first), sequences[:1])
    first.rename(path)
    run_taps(net, sequences[1:3])
    run_taps(net, sequences[3:])
    dataset = HDFDataset(files=[str(path)])
    columns = dataset.read(np.arange(len(dataset)), ["data", "classes"], 1)
    assert_close(
        {key: list(columns[key]) for key in columns},
        {key: [s[key] for s in sequences[not extend :]] for key in columns},
    )
    assert (dataset.streams["classes"].dim, list(tmp_path.iterdir())) == (4, [path])
