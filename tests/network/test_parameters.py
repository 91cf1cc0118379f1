"""The options that concern parameters."""

import numpy as np
import pytest
import tensorflow as tf
from harness import Net, assert_close, compiled, linear

from returnn_tf.backend.model import write_checkpoint
from returnn_tf.compat.dims import FeatureDim
from returnn_tf.errors import UserError
from returnn_tf.network import Mode

TRAIN = Mode(train=True, score=True)
LENDERS = {
    "a": linear("data", 6),
    "plain": linear("data", 6, with_bias=False),
    "narrow": linear("data", 2),
    "middle": linear("data", 6, reuse_params={"map": {"W": "a", "b": None}}),
    "block": {"class": "subnetwork", "from": "data", "subnetwork": {"output": linear("data", 6)}},
    "loop": {"class": "rec", "from": "data", "unit": {"output": linear("data:source", 6, with_bias=False)}},
    "echo": linear("data", 6, reuse_params="output"),
    "bias": {"class": "variable", "shape": (6,)},
    "nothing": {"class": "copy", "from": "data"},
}


def block(inner=None, **options):
    return {"class": "subnetwork", "from": "data", "subnetwork": inner or {"output": linear("data", 6)}, **options}


def reusing(option, source="data"):
    return {**LENDERS, "output": linear(source, 6, reuse_params=option)}


def initial(network, name):
    info = compiled(network).parameters[name]
    return info.initializer(info.shape, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("network", "names"),
    [
        (reusing("a"), "a/W a/b"),
        (reusing({"reuse_layer": "a"}), "a/W a/b"),
        (reusing({"map": {"W": {"reuse_layer": "a"}, "b": None}}), "a/W a/b output/b"),
        (reusing({"reuse_layer": "plain", "auto_create_missing": True}), "plain/W output/b"),
        (reusing("middle"), "a/W a/b middle/b"),
        (reusing("block/output"), "block/output/W block/output/b"),
        (reusing({"map": {"W": "loop/output", "b": None}}, "loop"), "loop/rec/output/W output/b"),
        (reusing({"map": {"W": None, "b": {"layer_output": "bias"}}}), "output/W bias/bias"),
        ({**LENDERS, "output": block(reuse_params="block")}, "block/output/W block/output/b"),
        ({"first": linear("data", 6, reuse_params="output"), "output": linear("first", 6)}, "output/W output/b"),
        ({"output": linear("data", 6, name_scope="x/y")}, "x/y/W x/y/b"),
        ({"output": block(name_scope="")}, "output/W output/b"),
        ({"output": block({"output": linear("data", 6, name_scope="/top")})}, "top/W top/b"),
    ],
)
def test_names(network, names):
    assert set(compiled(network).parameters) == set(names.split())


@pytest.mark.parametrize(
    ("network", "words"),
    [
        (reusing("plain"), "'plain' has no parameter 'b'"),
        (reusing("nothing"), "'nothing' has no parameter"),
        (reusing("loop/output", "loop"), "'loop/output' has no parameter 'b'"),
        (reusing("narrow"), r"shape \(6, 2\).*\(6, 6\)"),
        (reusing("echo"), "cycle"),
        (reusing("midle"), "Did you mean 'middle'"),
        (reusing("a/inner"), "holds no other layers"),
        (reusing({"map": {"w": "a"}}), "no parameter 'w'. Did you mean 'W'"),
        (reusing({"map": {"W": {"layer_output": "bias"}}}), "but the layer 'bias' is"),
        (reusing({"layer": "a"}), "no option 'layer'"),
    ],
)
def test_bad_loans(network, words):
    with pytest.raises(UserError, match=words):
        compiled(network)


def test_a_shared_parameter_gets_the_gradients_of_all_its_uses():
    def transposed(reuse_layer, **_):
        return tf.transpose(reuse_layer.params["W"])

    tied = {"map": {"W": {"reuse_layer": "a", "custom": transposed}, "b": {"layer_output": "bias"}}}
    net = Net({**reusing(tied, "again"), "again": linear("a", 6, reuse_params="a")})
    sequences, (w, b, bias) = net.sequences([2]), (net.values[name] for name in ("a/W", "a/b", "bias/bias"))
    assert_close(net.forward(sequences), [((sequences[0]["data"] @ w + b) @ w + b) @ w.T + bias])
    assert_close(net.gradients(sequences)["a/W"][1, 2], net.numeric_gradient(sequences, "a/W", (1, 2), 1e-3), 3e-3)


def test_l2_and_trainable_reach_inner_layers_but_not_lenders():
    network = {
        "a": linear("data", 6, L2=1.0),
        "block": block({"output": linear("base:a", 6, L2=0.5)}, L2=2.0, trainable=False),
        "output": {
            **linear("block", 6, L2=100.0, trainable=False, reuse_params="a"),
            "loss": "as_is",
            "loss_scale": 3.0,
        },
    }
    net = Net(network, mode=TRAIN)
    factors = {"a/W": 1, "a/b": 1, "block/output/W": 2.5, "block/output/b": 2.5}
    assert [name for name, info in net.network.parameters.items() if info.trainable] == ["a/W", "a/b"]
    penalty = sum(factor * np.sum(net.values[name] ** 2) for name, factor in factors.items())
    assert_close(net.gradients(net.sequences([0]))[None], penalty)


def test_in_dim_picks_the_axis_that_a_layer_maps():
    rows = FeatureDim("rows", 2)
    network = {"grid": {"class": "variable", "shape": (rows, 3)}, "output": linear("grid", 4, in_dim=rows)}
    assert compiled(network).parameters["output/W"].shape == (2, 4)


def test_a_registered_layer_is_a_stream():
    network = {"a": linear("data", 2, register_as_extern_data="two"), "output": {"class": "softmax", "target": "two"}}
    assert compiled(network).parameters["output/W"].shape == (6, 2)


@pytest.mark.parametrize(
    ("options", "settings", "deviation"),
    [
        ({"param_variational_noise": 0.3}, {}, 0.3),
        ({}, {"param_variational_noise": 0.3}, 0.3),
        ({"param_variational_noise": 0.0}, {"param_variational_noise": 0.3}, 0),
        ({"param_dropout": 0.2}, {}, 0.5),
        ({"param_dropout": 0.2, "param_dropout_min_ndim": 2}, {}, 0),
        ({"param_dropout": 0.2, "param_variational_noise": 0.3}, {"mode": Mode(score=True)}, 0),
    ],
)
def test_noise_on_parameters(options, settings, deviation):
    network = {"output": {"class": "variable", "shape": (9000,), **options}}
    net = Net(network, values={"output/output": np.ones(9000)}, eager=True, **{"mode": TRAIN, **settings})
    (seen,) = net.forward(net.sequences([1]))
    assert (seen.mean(), seen.std()) == pytest.approx((1, deviation), abs=0.02)


@pytest.fixture
def stored(tmp_path):
    names = ["v/v", "outer/v/v", "outer/lm/v/v", "other"]
    write_checkpoint(tmp_path / "lm", {name: np.full(2, i, "float32") for i, name in enumerate(names, 1)})
    return str(tmp_path / "lm")


def fusing(load_on_init, size=2):
    inner = {"v": {"class": "variable", "shape": (size,)}, "output": {"class": "copy", "from": "v"}}
    outer = block({"lm": block(inner, load_on_init=load_on_init), "output": {"class": "copy", "from": "lm"}})
    return {"outer": outer, "output": {"class": "copy", "from": "outer"}}


@pytest.mark.parametrize(
    ("options", "value"),
    [
        (None, 1),
        ({"params_prefix": "", "load_if_prefix": "lm/"}, 2),
        ({"params_prefix": ""}, 3),
        ({"var_name_mapping": {"v/v": "other"}}, 4),
        ({"ignore_params_prefixes": ["v/"]}, 0),
        ({"params_prefix": "outer/", "ignore_missing": True}, 0),
    ],
)
def test_load_on_init(stored, options, value):
    network = fusing(stored if options is None else {"filename": stored, **options})
    assert initial(network, "outer/lm/v/v").tolist() == [value] * 2
    assert compiled(network).parameters["outer/lm/v/v"].restore == ("never" if value else "always")


def test_bad_load_on_init(stored):
    for network, words in [
        (fusing(f"{stored}.007"), "no checkpoint"),
        (fusing(stored, size=3), r"shape \(2,\)"),
        (fusing({"filename": stored, "params_prefix": "outer/"}), "no parameter lm/v/v"),
    ]:
        with pytest.raises(UserError, match=f"'outer/lm'.*load_on_init.*{words}"):
            initial(network, "outer/lm/v/v")


def test_init_by_layer():
    network = {
        "draw": {"class": "random", "shape": (9000,), "distribution": "normal", "static": True},
        "scaled": {"class": "eval", "from": "draw", "eval": "2 + 0.1 * source(0)"},
        "output": {"class": "variable", "shape": (2, 9000), "init_by_layer": "scaled"},
    }
    value = initial(network, "output/output")
    assert (value.mean(), value.std(), *value.shape) == pytest.approx((2, 0.1, 2, 9000), abs=0.01)
    with pytest.raises(UserError, match="not from data or parameters"):
        compiled({**network, "draw": {"class": "variable", "shape": (9000,)}})


@pytest.mark.parametrize(
    ("options", "saved", "restore"),
    [
        ({}, True, "always"),
        ({"saveable": False}, False, "never"),
        ({"non_critical_for_restore": True}, True, "if stored"),
    ],
)
def test_how_a_variable_is_stored(options, saved, restore):
    info = compiled({"output": {"class": "variable", "shape": (), **options}}).parameters["output/output"]
    assert (info.saved, info.restore) == (saved, restore)
