"""Moving work out of a loop changes nothing but speed."""

import pytest
from harness import Net, assert_close, assert_independent_of_batch, compiled, linear
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from layer_table import STREAMS

from returnn_tf.graph.primitives.loops import Append, Loop
from returnn_tf.graph.primitives.sequences import GridLstm, Lstm, LstmStep
from returnn_tf.graph.program import Program
from returnn_tf.network import Mode

WIDTH = 4
OUTSIDE = {
    "frames": linear("data", WIDTH),
    "memory": linear("data:labels", WIDTH),
    "summary": {"class": "reduce", "from": "memory", "mode": "mean", "axis": "T"},
}
IS_LABEL = {"class": "compare", "from": "data:classes", "kind": "greater", "value": 1}
LSTM = {"class": "rec", "unit": "nativelstm2", "n_out": WIDTH}
SELF_ATTENTION = {
    "class": "self_attention",
    "num_heads": 2,
    "total_key_dim": 4,
    "n_out": WIDTH,
    "attention_left_only": True,
}

# Each makes a layer of WIDTH features from two others.
KINDS = [
    lambda a, b: linear([a, b], WIDTH, "tanh"),
    lambda a, b: linear(a, WIDTH, "sigmoid", initial_output="base:summary"),
    lambda a, b: linear(b, WIDTH, "softmax", initial_output="var"),
    lambda a, b: {"class": "combine", "kind": "mul", "from": [a, b], "n_out": WIDTH, "initial_output": 0.5},
    lambda a, b: {"class": "eval", "from": [a, b], "eval": "source(0) / (1 + source(1) ** 2)", "n_out": WIDTH},
    lambda a, b: {"class": "eval", "from": a, "eval": "tf.sin(source(0)[..., ::-1])", "n_out": WIDTH},
    lambda a, b: {**LSTM, "from": [a, b]},
    lambda a, b: {"class": "rnn_cell", "unit": "gru", "from": a, "n_out": WIDTH},
    lambda a, b: {"class": "cumsum", "from": a, "n_out": WIDTH},
    lambda a, b: {"class": "positional_encoding", "from": a, "add_to_input": True, "n_out": WIDTH},
    lambda a, b: {**SELF_ATTENTION, "from": a},
    lambda a, b: {"class": "dot_attention", "from": a, "base": "base:memory", "base_ctx": "base:memory"},
    lambda a, b: {"class": "twod_lstm", "from": ["base:memory", a], "n_out": WIDTH},
    lambda a, b: {"class": "masked_computation", "from": a, "mask": "is_label", "unit": {**LSTM, "from": "data"}},
    lambda a, b: {"class": "switch", "condition": "is_label", "true_from": a, "false_from": b, "n_out": WIDTH},
]


@st.composite
def units(draw):
    names = [f"layer{i}" for i in range(draw(st.integers(2, 5)))]
    unit = {"is_label": IS_LABEL}
    for i, name in enumerate(names):
        sources = st.sampled_from(["data:source", *names[:i], *(f"prev:{other}" for other in names), "base:summary"])
        unit[name] = draw(st.sampled_from(KINDS))(draw(sources), draw(sources))
    return {**unit, "output": {"class": "copy", "from": names}}


def network(unit, **options):
    return {**OUTSIDE, "output": {"class": "rec", "from": "frames", "unit": unit, **options}}


def results(net):
    sequences = net.sequences([4, 0, 2], labels=[2, 3, 0])
    return net.forward(sequences), net.gradients(sequences)


@settings(max_examples=25, phases=[Phase.generate])
@given(units(), st.randoms(use_true_random=False), st.sampled_from([1, -1]))
def test_random_units_give_the_same_moved_stepped_and_in_any_order(unit, random, direction):
    shuffled = dict(random.sample(list(unit.items()), len(unit)))
    stepped = Net(network(unit, direction=direction, optimize_move_layers_out=False), STREAMS, eager=True)
    moved = Net(network(shuffled, direction=direction), STREAMS, eager=True)
    assert_close(results(moved), results(stepped), 1e-4)


def test_a_traced_loop_gives_what_an_eager_one_does():
    unit = {
        "state": {**LSTM, "from": ["data:source", "prev:output"]},
        "past": {**SELF_ATTENTION, "from": "state"},
        "output": {"class": "dot_attention", "from": "past", "base": "base:memory", "base_ctx": "base:memory"},
    }
    traced = Net(network(unit), STREAMS)
    assert_close(results(traced), results(Net(network(unit), STREAMS, eager=True, native=False)), 1e-4)
    sequences = traced.sequences([3, 0, 1], labels=[0, 2, 2])
    assert_independent_of_batch(traced, sequences)
    exact = traced.gradients(sequences)["output/rec/state/rec/W_re"][1, 2]
    assert_close(exact, traced.numeric_gradient(sequences, "output/rec/state/rec/W_re", (1, 2)), 2e-3)


def test_state_that_explodes_past_the_end_of_a_sequence_does_no_harm():
    unit = {
        "output": {"class": "eval", "from": ["prev:output", "data:source"], "eval": "source(0) ** 2 + 9 - source(1)"}
    }
    net = Net({"frames": linear("data", 1), "output": {"class": "rec", "from": "frames", "unit": unit}}, eager=True,
              values={"frames/W": [[1]] + [[0]] * 5, "frames/b": [0]})  # fmt: skip
    sequences = net.sequences([12, 1])
    for sequence in sequences:
        sequence["data"][:] = 9  # which keeps the state at 0, unlike the zeros of the padding
    assert_independent_of_batch(net, sequences)


def primitives(unit):
    built = compiled(network(unit), STREAMS, mode=Mode(train=True)).layers["output"]
    return {type(node.op) for node in Program({"output": built.value}).nodes}


@pytest.mark.parametrize(
    ("layer", "sequence_form"),
    [
        ({**LSTM, "from": "prev:embed"}, Lstm),
        ({"class": "rnn_cell", "unit": "LSTMBlock", "from": "embed", "n_out": 3}, Lstm),
        ({"class": "twod_lstm", "from": ["base:memory", "prev:embed"], "n_out": 3}, GridLstm),
        ({**SELF_ATTENTION, "from": "prev:embed"}, None),
    ],
)
def test_a_unit_without_a_cycle_needs_no_loop(layer, sequence_form):
    found = primitives({"embed": linear("data:classes", 3), "output": layer})
    assert not found & {Loop, LstmStep, Append}
    assert sequence_form is None or sequence_form in found


def test_only_the_cell_on_the_cycle_runs_step_by_step():
    unit = {"below": {**LSTM, "from": "data:source"}, "output": {**LSTM, "from": ["below", "prev:output"]}}
    assert {Loop, LstmStep, Lstm} <= primitives(unit)
