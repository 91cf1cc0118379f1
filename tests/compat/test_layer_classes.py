"""Subclasses of RETURNN's layer classes."""

import numpy as np
import pytest
from harness import Net, assert_close, assert_independent_of_batch, compiled, linear

from returnn_tf.compat.layer_classes import CopyLayer, LayerBase, _ConcatInputLayer, auto_register_layer_classes
from returnn_tf.compat.tf1 import tf
from returnn_tf.compat.tf_helpers import dot
from returnn_tf.compat.variables import get_initializer
from returnn_tf.errors import UserError
from returnn_tf.network.layer import LAYERS


class Gated(_ConcatInputLayer):
    layer_class = "gated"

    def __init__(self, gate, factor=1, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor * getattr(gate, "factor", 1)
        with self.var_creation_scope():
            shape = (self.input_data.dim, self.output.dim)
            weights = self.add_param(tf.get_variable("W", shape, initializer=get_initializer("0.5")))
        self.output.placeholder = self.factor * dot(self.input_data.placeholder, weights) * gate.output.placeholder

    @classmethod
    def transform_config_dict(cls, d, network, get_layer):
        super().transform_config_dict(d, network=network, get_layer=get_layer)
        d["gate"] = get_layer(d["gate"])


class Doubled(CopyLayer):
    layer_class = "doubled"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.output.placeholder = tf.repeat(self.output.placeholder, 2, self.output.time_dim_axis)
        self.output.size_placeholder[self.output.time_dim_axis_excluding_batch] *= 2


class Counting(LayerBase):
    layer_class = "counting"

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        labels = self.sources[0].output.get_placeholder_as_batch_major()
        self.output.placeholder = tf.cumsum(tf.one_hot(labels, self.output.dim), 1)

    @classmethod
    def get_out_data_from_opts(cls, name, sources, **_):
        out = sources[0].output.copy_as_batch_major().copy(name)
        out.dtype, out.sparse = "float32", False
        out.shape = (*out.shape, out.dim)
        return out

    @classmethod
    def get_rec_initial_extra_outputs(cls, **_):
        return {}


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setattr(LAYERS, "_classes", LAYERS.classes)
    auto_register_layer_classes(globals())


def gated(sources, gate, **options):
    return {"class": "gated", "from": sources, "gate": gate, "n_out": 2, **options}


def test_parameters_options_and_other_layers():
    network = {"gate": linear("data", 2), "first": gated("data", "gate", factor=3)}
    net = Net(network | {"output": gated(["data", "gate"], "first", L2=0.1)}, eager=True)
    p, sequences, wanted = net.values, net.sequences([3, 0, 1]), []
    for x in (sequence["data"] for sequence in sequences):
        gate = x @ p["gate/W"] + p["gate/b"]
        wanted.append(3 * np.hstack([x, gate]) @ p["output/W"] * (3 * x @ p["first/W"] * gate))
    assert_close(net.forward(sequences), wanted, 1e-4)
    info = net.network.parameters["output/W"]
    assert (info.l2, info.initializer((8, 2), None).mean()) == (0.1, 0.5)


def test_in_a_loop():
    unit = {"output": gated("data:source", "gate"), "gate": linear("prev:output", 2, "tanh")}
    net = Net({"output": {"class": "rec", "from": "data", "unit": unit}})
    p, (sequence,), wanted = {k[11:]: x for k, x in net.values.items()}, net.sequences([3]), [np.zeros(2)]
    for frame in sequence["data"]:
        wanted.append(frame @ p["output/W"] * np.tanh(wanted[-1] @ p["gate/W"] + p["gate/b"]))
    assert_close(net.forward([sequence]), [np.array(wanted[1:])])


def test_new_lengths():
    net = Net({"x": linear("data", 2), "output": {"class": "doubled", "from": ["data", "x"]}}, eager=True)
    sequences = net.sequences([2, 0, 1])
    assert_close([y[:, :6] for y in net.forward(sequences)], [x["data"].repeat(2, 0) for x in sequences])
    assert_independent_of_batch(net, sequences)


def test_a_class_with_state_gets_whole_sequences_or_is_refused():
    loop = {"class": "rec", "from": "data:classes", "unit": {"output": {"class": "counting", "from": "data:source"}}}
    net = Net({"output": loop}, eager=True)
    sequences = net.sequences([3, 1])
    assert_close(net.forward(sequences), [np.eye(4)[x["classes"]].cumsum(0) for x in sequences])
    with pytest.raises(UserError, match="Counting keeps state"):
        compiled({"output": loop | {"optimize_move_layers_out": False}})


def test_an_unknown_option():
    with pytest.raises(UserError, match=r"(?s)layer 'output'.*Gated takes the option 'facter'"):
        compiled({"output": gated("data", "data", facter=2)})
