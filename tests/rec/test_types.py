"""The types of "prev:" values, and the messages when there are none."""

import pytest
from harness import Net, assert_close, compiled, linear

from returnn_tf.errors import UserError
from returnn_tf.network.unit import Unit


def loop(unit, **options):
    return {"output": {"class": "rec", "from": "data", "unit": unit, **options}}


def nest(depth, innermost):
    inner = nest(depth + 1, innermost) if depth < 5 else innermost
    layers = {
        "inner": inner,
        "memory": linear(["inner", "prev:memory", "prev:output"], 2 + depth),
        "output": {"class": "copy", "from": ["memory", "prev:inner"]},
    }
    return {"class": "subnetwork", "from": "data:source" if depth == 1 else "data", "subnetwork": layers}


@pytest.fixture
def traces(monkeypatch):
    calls, trace = [], Unit._trace
    monkeypatch.setattr(Unit, "_trace", lambda *arguments: calls.append(1) or trace(*arguments))
    return calls


def test_five_nested_subnetworks_with_cycles_settle_in_a_few_traces(traces):
    innermost = linear(["data", "base:" * 5 + "prev:output"], 2)
    network = compiled(loop({"nest": nest(1, innermost), "output": linear(["nest", "prev:nest"], 6)}))
    assert repr(network.layers["output"].value) == "[T, B, F(6)]"
    assert len(traces) <= 10


def test_five_nested_subnetworks_that_grow_fail_with_one_message(traces):
    innermost = {"class": "copy", "from": ["data", "prev:inner"]}
    with pytest.raises(UserError, match="changes from step to step"):
        compiled(loop({"nest": nest(1, innermost), "output": linear("nest", 6)}))
    assert len(traces) <= 50


@pytest.mark.parametrize(
    ("unit", "options", "message"),
    [
        ({"output": {"class": "copy", "from": "prev:output"}}, {}, "Nothing tells the type of 'prev:output'"),
        ({"state": linear("data:source", 2)}, {}, 'needs a layer named "output"'),
        ({"output": linear("prev:output", 2)}, {"from": []}, "Nothing ends this loop"),
        ({"output": linear("prev:base:data", 2)}, {}, "outside the loop"),
        ({"output": linear("prev:output", 2, initial_output="base:data")}, {}, "does not fit"),
        ({"output": linear("prev:output", 2, initial_output="data:source")}, {}, "same loop"),
        ({"output": linear("prev:output", 2), "end": linear("output", 2)}, {"from": []}, "must be one bool"),
        ({"output": linear("data:source", 2)}, {"initial_state": "var"}, "option of a named unit"),
        (
            {"output": {"class": "reduce", "from": "prev:a", "mode": "sum", "axis": "T"}, "a": linear("output", 2)},
            {},
            "no axis 'T'",
        ),
    ],
)
def test_mistakes(unit, options, message):
    with pytest.raises(UserError, match=message):
        compiled(loop(unit, **options))


def test_an_initial_output_is_the_last_resort_for_a_type():
    count = {"class": "eval", "from": "prev:output", "eval": "source(0) + 2", "initial_output": 1}
    net = Net(loop({"output": count}), eager=True)
    assert [x.tolist() for x in net.forward(net.sequences([3, 1]))] == [[3, 5, 7], [3]]


def test_the_lengths_of_a_carried_axis_are_state():
    """Each step has one frame fewer, so the step before had one more. At the first step there was none."""
    unit = {
        "start": {"class": "combine", "kind": "add", "from": [":i", "base:zero"]},
        "rest": {"class": "slice_nd", "from": "base:data", "start": "start", "size": None},
        "output": {"class": "length", "from": "prev:rest"},
    }
    net = Net({"zero": {"class": "constant", "value": 0, "with_batch_dim": True}, **loop(unit)})
    assert [x.tolist() for x in net.forward(net.sequences([4, 2]))] == [[0, 4, 3, 2], [0, 2]]


def test_the_state_of_the_step_before_can_be_read():
    unit = {
        "cell": {"class": "rnn_cell", "unit": "LSTMBlock", "from": "data:source", "n_out": 2},
        "now": {"class": "get_last_hidden_state", "from": "cell", "n_out": 4},
        "before": {"class": "get_last_hidden_state", "from": "prev:cell", "n_out": 4},
        "output": {"class": "copy", "from": ["before", "prev:now"]},
    }
    net = Net(loop(unit), eager=True)
    (output,) = net.forward(net.sequences([4]))
    assert output[1:].all()
    assert_close(output[:, :4], output[:, 4:])
