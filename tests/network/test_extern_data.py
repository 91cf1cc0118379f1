import pytest
from harness import Net, assert_close

from returnn_tf.compat.dims import FeatureDim, SpatialDim
from returnn_tf.config import Config
from returnn_tf.errors import UserError
from returnn_tf.network.extern_data import ExternData
from returnn_tf.tensor import BATCH

TIME = SpatialDim("time")
USUAL = {"data": "[B, T, F(5)]", "classes": "[B, T] sparse(4)"}


def streams(**settings):
    return ExternData(Config(settings)).streams


@pytest.mark.parametrize(
    "settings",
    [
        {"extern_data": {"data": {"dim": 5}, "classes": {"dim": 4, "sparse": True}}},
        {"extern_data": {"data": {"shape": (None, 5)}, "classes": {"dim": 4, "sparse": True, "shape": (None,)}}},
        {"extern_data": {"data": {"dim": 5}, "classes": {"sparse": True, "vocab": {"labels": ["UNK", *"abc"]}}}},
        {"extern_data": {"data": (5, 2), "classes": [4, 1]}},
        {"num_outputs": {"data": [5, 2], "classes": [4, 1]}},
        {"num_inputs": 5, "num_outputs": 4},
        {"num_inputs": 5, "num_outputs": {"classes": 4}},
        {
            "extern_data": {
                "data": {"dims": [BATCH, TIME, FeatureDim("in", 5)]},
                "classes": {"dims": [BATCH, TIME], "sparse_dim": FeatureDim("out", 4)},
            }
        },
    ],
)
def test_spellings(settings):
    found = streams(**settings)
    assert {key: repr(stream.data) for key, stream in found.items()} == USUAL
    assert [found[key].available_for_inference for key in USUAL] == [True, False]


def test_time_axes_are_one_only_if_declared_so():
    own = {"dim": 5}
    shared = {**own, "same_dim_tags_as": {"t": TIME}}
    found = streams(extern_data={"a": own, "b": own, "c": shared, "d": shared})
    assert len({stream.data.time for stream in found.values()}) == 3
    assert found["d"].data.time == TIME


@pytest.mark.parametrize(
    ("extern_data", "words"),
    [
        ({}, "no extern_data"),
        ({"data": "five"}, "'data': A stream is a dict"),
        ({"data": {"dimm": 5}}, "Did you mean 'dim'"),
        ({"data": {"dim": -5}}, "size -5"),
        ({"data": {"dims": [TIME]}}, "batch axis"),
        ({"data": {"dim": 5, "dtype": "real"}}, "not a type"),
    ],
)
def test_mistakes(extern_data, words):
    with pytest.raises(UserError, match=words):
        streams(extern_data=extern_data)


def test_each_dynamic_axis_has_its_own_lengths():
    network = {"output": {"class": "reduce", "from": "data", "mode": "mean", "axes": "dynamic"}}
    net = Net(network, {"data": {"shape": (None, None, 2)}})
    first, second = net.sequences([3, 2])
    sequences = [{"data": first["data"][:1]}, second]
    assert_close(net.forward(sequences), [sequence["data"].mean((0, 1)) for sequence in sequences])
