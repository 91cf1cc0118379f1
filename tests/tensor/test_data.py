"""Templates, the strings that name their axes, and the dicts that describe them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.errors import UserError
from returnn_tf.tensor import BATCH, Data, Dim, find_axes, find_axis
from returnn_tf.tensor.description import Description, check_dtype

TIME, KEYS = Dim.unique("query-time"), Dim.unique("key-time")
HEADS, FEATURES = Dim.unique("heads", 2), Dim.unique("features", 5, "feature")
GRID = Data.of([BATCH, TIME, KEYS, HEADS, FEATURES])
templates = st.lists(st.sampled_from(GRID.dims), unique=True).map(Data.of)


@pytest.mark.parametrize(
    ("descriptions", "axes"),
    [
        (["B", "b", "batch", 0, BATCH], [BATCH]),
        (["T", "time", "T?", "s:0", "dyn:0", "stag:query", "stag-single:0:time", 1], [TIME]),
        (["spatial:1", "dyn:-1", "stag:KEY", "stag-single:-1:time"], [KEYS]),
        (["static:0", "dim:2", "s:-1", -2], [HEADS]),
        (["F", "feature", "static:-1", "static:+1", "dim:5", -1], [FEATURES]),
        (["bt", ["B", "T", "t"], "B|T"], [BATCH, TIME]),
        (["static"], [HEADS, FEATURES]),
        (["dynamic", "stag:time"], [TIME, KEYS]),
        (["spatial", "except_feature"], [TIME, KEYS, HEADS]),
        (["spatial_except_time"], [KEYS, HEADS]),
        (["except_time"], [KEYS, HEADS, FEATURES]),
        (["except_batch"], [TIME, KEYS, HEADS, FEATURES]),
        ([["F", TIME]], [FEATURES, TIME]),
        ([None, [], "dim:7?"], []),
    ],
)
def test_axis_descriptions(descriptions, axes):
    assert [list(find_axes(GRID, description)) for description in descriptions] == [axes] * len(descriptions)


@pytest.mark.parametrize(
    ("description", "words"),
    [
        ("statc", "Did you mean 'static'"),
        ("static:2", "it has 2 such axes"),
        ("static:x", "whole number"),
        ("dim:7", "no axis 'dim:7'"),
        (5, "no axis 5"),
        ("static", "names 2 axes"),
        (Dim.unique("other"), "no axis other"),
    ],
)
def test_bad_axis_descriptions(description, words):
    with pytest.raises(UserError, match=words):
        find_axis(GRID, description)


def test_a_config_does_not_see_the_beam():
    data = Data.of([BATCH, Dim.unique("beam", 3, "beam"), FEATURES])
    assert find_axis(data, 1) == find_axis(data, "static") == find_axis(data, "except_batch") == FEATURES


@settings(max_examples=100, derandomize=True, deadline=None)
@given(templates, templates)
def test_broadcasting_keeps_all_axes_and_the_order_of_the_wider(a, b):
    both, wider = Data.broadcast(a, b), a if len(a.dims) >= len(b.dims) else b
    assert set(both.dims) == {*a.dims, *b.dims}
    assert tuple(dim for dim in both.dims if dim in wider.dims) == wider.dims
    assert {both.time, both.feature} - {None} <= set(both.own_axes)


@pytest.mark.parametrize(
    ("description", "template"),
    [
        ({"dim": 5}, "[B, T, F(5)]"),
        ({"dim": 0}, "[B, T, F(0)]"),
        ({"dim": 5, "sparse": True}, "[B, T] sparse(5)"),
        ({"dim": 5, "sparse": True, "shape": ()}, "[B] sparse(5)"),
        ({"shape": (5,)}, "[B, F(5)]"),
        ({"shape": (), "dtype": "bool"}, "[B] bool"),
        ({"dim": 5, "time_dim_axis": None}, "[B, F(5)]"),
        ({"shape": (None, 5), "batch_dim_axis": 1}, "[T, B, F(5)]"),
        ({"shape": (None, 3, 5), "feature_dim_axis": 2}, "[B, T, F(3), feature:key(5)]"),
        ({"dims": [BATCH, FEATURES, TIME]}, "[B, F(5), T]"),
        ({"dim_tags": [BATCH, TIME], "sparse_dim": FEATURES}, "[B, T] sparse(5)"),
    ],
)
def test_descriptions(description, template):
    assert repr(Description(**description).template("key")) == template


@pytest.mark.parametrize(
    ("description", "template"),
    [
        ({}, "[T, B, F(5)]"),
        ({"dim": 2}, "[T, B, F(2)]"),
        ({"dtype": "int32"}, "[T, B, F(5)] int32"),
        ({"sparse": True, "dim": 5}, "[T, B] sparse(5)"),
    ],
)
def test_what_is_not_described_is_inherited(description, template):
    data = Description(**description).template("key", like=Data.of([TIME, BATCH, FEATURES]))
    assert (repr(data), data.time) == (template, TIME)


@pytest.mark.parametrize(
    ("description", "words"),
    [({}, "size is missing"), ({"dim": 4, "shape": (None, 5)}, "dim is 4"), ({"dims": [TIME, TIME]}, "twice")],
)
def test_bad_descriptions(description, words):
    with pytest.raises(UserError, match=words):
        Description(**description).template("key")


@pytest.mark.parametrize("dtype", ["flaot32", "object", "U3", "1,", None])
def test_bad_types(dtype):
    with pytest.raises(UserError, match="not a type"):
        check_dtype(dtype)
