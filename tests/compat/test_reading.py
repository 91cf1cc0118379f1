"""Config code that reads more than its sources, or makes parameters and lengths."""

import numpy as np
import pytest
from harness import Net, assert_close, assert_independent_of_batch, compiled, linear

from returnn_tf.compat.data import DataView
from returnn_tf.compat.reach import reaches_past_its_sources
from returnn_tf.compat.tf1 import tf
from returnn_tf.errors import UserError


def evaluating(code, sources="data", **options):
    return {"class": "eval", "from": sources, "eval": code, **options}


def test_get_layer_is_a_dependency_with_a_gradient():
    def code(self, source):
        other = self.network.get_layer("other")
        labels = self.network.extern_data.data["classes"].placeholder
        return source(0) * other.output.placeholder + other.params["b"] + tf.to_float(labels)[:, :, None]

    net = Net({"other": linear("data", 6), "output": evaluating(code)}, eager=True)
    sequences, (weights, bias) = net.sequences([3, 0, 2]), (net.values["other/W"], net.values["other/b"])
    wanted = [x["data"] * (x["data"] @ weights + bias) + bias + x["classes"][:, None] for x in sequences]
    assert_close(net.forward(sequences), wanted)
    assert_close(net.gradients(sequences)["other/W"][1, 2], net.numeric_gradient(sequences, "other/W", (1, 2)), 1e-2)
    assert_independent_of_batch(net, sequences)


def test_in_a_loop_it_reads_the_step_before_and_the_index():
    def code(self, source):
        before = self.network.get_layer("prev:output").output.placeholder
        return before + source(0) * tf.to_float(self.network.get_rec_step_index())

    net = Net({"output": {"class": "rec", "from": "data", "unit": {"output": evaluating(code, "data:source")}}})
    sequences = net.sequences([4, 1])
    assert_close(net.forward(sequences), [(x["data"].T * np.arange(len(x["data"]))).T.cumsum(0) for x in sequences])


def test_variables_are_parameters_with_their_initial_values():
    def code(self, source):
        with tf.variable_scope("inner"):
            scale = tf.get_variable("scale", [6], initializer=tf.random_uniform_initializer(2, 3))
        shift = tf.Variable(tf.range(6.0), trainable=False)
        return tf.layers.dense(tf.layers.dense(source(0) * scale + shift, 2, use_bias=False), 6)

    net = Net({"output": evaluating(code)})
    found = {name.removeprefix("output/"): info for name, info in net.network.parameters.items()}
    shapes = {"inner/scale": (6,), "Variable": (6,), "dense/kernel": (6, 2), "dense_1/kernel": (2, 6)}
    assert {name: info.shape for name, info in found.items()} == shapes | {"dense_1/bias": (6,)}
    assert [name for name, info in found.items() if not info.trainable] == ["Variable"]
    first, again, other = (found["inner/scale"].initializer((6,), np.random.default_rng(i)) for i in (1, 1, 2))
    assert ((first >= 2) & (first < 3) & (first == again) & (first != other)).all()
    assert_close(found["Variable"].initializer((6,), np.random.default_rng(0)), np.arange(6))

    p, (sequence,) = {name: net.values[f"output/{name}"] for name in found}, net.sequences([3])
    hidden = (sequence["data"] * p["inner/scale"] + p["Variable"]) @ p["dense/kernel"]
    assert_close(net.forward([sequence]), [hidden @ p["dense_1/kernel"] + p["dense_1/bias"]])


def halved_by_the_code(self, source):
    x = source(0, as_data=True, auto_convert=False)
    self.output.size_placeholder[0] = (x.get_sequence_lengths() + 1) // 2
    return x.placeholder[:, ::2]


def halved_type(sources, **_):
    return DataView("halved", dim=6, size_placeholder={0: (sources[0].output.size_placeholder[0] + 1) // 2})


@pytest.mark.parametrize(
    "layer", [evaluating(halved_by_the_code), evaluating("source(0, auto_convert=False)[:, ::2]", out_type=halved_type)]
)
def test_new_lengths(layer):
    net = Net({"half": layer, "output": {"class": "reduce", "from": "half", "mode": "max", "axis": "T"}}, eager=True)
    sequences = net.sequences([5, 1, 2])
    assert_close(net.forward(sequences), [x["data"][::2].max(0) for x in sequences])


def test_out_type_names_an_axis_by_its_lengths():
    def out_type(sources, **_):
        return DataView("x", sparse=True, dim=3, size_placeholder={0: sources[1].output.get_sequence_lengths()})

    network = compiled({"output": evaluating("[source(1)][0]", ["data", "data:classes"], out_type=out_type)})
    assert network.layers["output"].value.dims == network.extern_data.value("classes").dims


def test_size_target_picks_among_the_time_axes_of_the_sources():
    code = "source(1, auto_convert=False) + source(0, as_data=True).get_sequence_lengths()[:, None]"
    out_type = {"shape": (None,), "dtype": "int32"}
    layer = evaluating(code, ["data", "data:classes"], out_type=out_type, size_target="classes")
    net = Net({"output": layer}, eager=True)
    sequences = net.sequences([5, 1], classes=[2, 3])
    assert_close(net.forward(sequences), [x["classes"] + len(x["data"]) for x in sequences])


def test_a_time_axis_that_is_reduced_and_kept_has_size_one():
    total = evaluating("tf.reduce_sum(source(0), axis=1, keepdims=True)", loss="as_is")
    net = Net({"total": total, "output": {"class": "combine", "kind": "sub", "from": ["data", "total"]}}, eager=True)
    sequences = net.sequences([3, 2])
    assert_close(net.forward(sequences), [x["data"] - x["data"].sum(0) for x in sequences])
    assert_close(net.scores(sequences)["score", "total"], sum(x["data"].sum() for x in sequences))


def test_old_code_that_adds_an_axis_itself():
    net = Net({"output": evaluating("tf.expand_dims(source(0), 2)", out_type={"shape": (None, 1, 6)})}, eager=True)
    sequences = net.sequences([2])
    assert_close(net.forward(sequences), [sequences[0]["data"][:, None]])


def test_the_last_state_of_a_source():
    cell = {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 3}
    last = evaluating("self.sources[0].get_last_hidden_state(key='h')", "cell", out_type={"shape": (3,)})
    net, whole = (Net({"cell": cell, "output": last}, layer=name, eager=True) for name in ("output", "cell"))
    sequences = net.sequences([3, 1])
    assert_close(net.forward(sequences), [frames[-1] for frames in whole.forward(sequences)])


def far(network):
    return network.get_layer("other")


def test_only_code_that_may_reach_further_is_rehearsed():
    def by_name(text):
        return reaches_past_its_sources([compile(text, "", "eval")], {"far": far, "near": evaluating})

    assert by_name("self.network.get_config().typed_value('far')(self.network)")
    assert not by_name("self.network.get_config().typed_value('near')(source(0))")
    assert reaches_past_its_sources([lambda self: far(self.network)], {})


def test_a_read_that_was_hidden_is_refused():
    net = Net({"output": evaluating("getattr(self.network, 'get_' + 'layer')('data').output.placeholder")}, eager=True)
    with pytest.raises(UserError, match=r"layer 'output'.*asks for the layer 'data'.*as a source"):
        net.forward(net.sequences([1]))


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"othr": linear("data", 2)}, r"layer 'output'.*test_reading.py:\d+:\n    return network.get_layer.*'othr'"),
        ({"other": linear("data", None)}, r"^layer 'other'[^\n]*size of this layer is missing"),
    ],
)
def test_mistakes_in_what_it_reads(other, words):
    with pytest.raises(UserError, match=f"(?s){words}") as raised:
        compiled({**other, "output": evaluating(lambda self, source: far(self.network))})
    assert "returnn_tf" not in str(raised.value)


def test_a_failure_on_a_batch_names_the_layer_and_the_line():
    def code(source, **_):
        return source(0) + tf.reduce_sum(tf.nn.top_k(source(0)[:, :, 0], 3).values)

    net = Net({"output": evaluating(code)})
    with pytest.raises(UserError, match=r"(?s)layer 'output'.*test_reading.py.*top_k.*'seq-0'.*at least k"):
        net.forward(net.sequences([2]))
