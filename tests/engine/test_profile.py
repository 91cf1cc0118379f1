import re
import sys
from pathlib import Path

import pytest
from engine.runs import run, write_config
from harness import compiled, linear
from hypothesis import given
from hypothesis import strategies as st

from returnn_tf import cli
from returnn_tf.backend.timeline import Op, Span, seconds_by_op
from returnn_tf.graph.node import Node, OwnedBy, ancestors, rewrite
from returnn_tf.graph.primitives.sequences import Lstm
from returnn_tf.graph.program import Program
from returnn_tf.inspection.profile import profile

DECODER = """
network["output"] = {"class": "rec", "from": [], "target": "classes", "max_seq_len": 4, "unit": {
    "mean": {"class": "reduce", "from": "base:hidden", "mode": "mean", "axis": "T"},
    "odd name!": {"class": "linear", "from": ["prev:odd name!", "mean"], "activation": "tanh", "n_out": 3},
    "prob": {"class": "softmax", "from": "odd name!", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2},
}}
"""


def profiled(text, batches=3):
    return profile(cli.open_config([write_config(text)]), batches)


def command(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["returnn-tf", "profile", *arguments])
    return cli.main()


def test_training_is_split_by_layer_and_direction_also_in_loops():
    found = profiled(DECODER)
    for layer in ("hidden", "output/odd name!", "output/prob", "output/prob (loss)"):
        assert found.costs[layer].forward > 0 and found.costs[layer].backward > 0, layer
    kinds = {name: set(cost.by_kind) for name, cost in found.costs.items()}
    assert {name for name in kinds if any("Apply" in kind for kind in kinds[name])} == {"(update of the parameters)"}
    assert sum(cost.total for cost in found.costs.values()) == pytest.approx(found.compute)
    assert found.waiting > 0 and found.reading > 0


def test_search_has_its_choice_and_no_backward_pass():
    found = profiled(DECODER + "task = 'search'\nsearch_data = dev\nallow_random_model_init = True")
    assert found.costs["output/output"].forward > 0
    assert not any(cost.backward for cost in found.costs.values())


def test_the_command_leaves_every_file_as_it_is(monkeypatch, capsys):
    run(num_epochs=1, log=["log"])
    Path("out.hdf").write_text("earlier results")
    before = {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()}
    for settings in ([], ["++task", "forward", "++forward_data", "dev", "++output_file", "out.hdf"]):
        capsys.readouterr()
        assert command(monkeypatch, "run.config", "--batches", "2", *settings) == 0
        printed = capsys.readouterr().out
        assert "Loading model/net.001" in printed and "over 2 batches" in printed
        assert re.search(r"^layer +share +ms .*slowest op$", printed, re.MULTILINE)
        assert ("backward" in printed) == (not settings)
    assert {file: file.read_bytes() for file in Path().rglob("*") if file.is_file()} == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--batches", "0"], "--batches must be a whole number from 1 up, not '0'."),
        (["--batches=many"], "not 'many'"),
        (["++task", "eval"], "The task 'eval' cannot be profiled. Give ++task with one of: train, forward, search."),
        (["++task", "forward"], "There is no model to load."),
    ],
)
def test_mistakes(monkeypatch, capsys, arguments, message):
    assert command(monkeypatch, write_config(), *arguments) == 1
    assert message in capsys.readouterr().err


def test_a_step_that_leaves_its_loop_keeps_its_layer():
    unit = {
        "cell": {"class": "rec", "unit": "nativelstm2", "from": "data:source", "n_out": 3},
        "output": linear("cell", 2),
    }
    network = compiled({"output": {"class": "rec", "from": "data", "unit": unit}})
    nodes = Program({"y": network.layers["output"].value}).nodes
    assert [node.owner for node in nodes if isinstance(node.op, Lstm)] == ["output/cell"]


def test_what_a_pass_makes_belongs_to_the_layer_that_it_replaces():
    wire = compiled({"first": linear("data", 3), "output": linear("first", 2)}).layers["output"].value.wire
    with OwnedBy("elsewhere"):
        rebuilt = rewrite([wire], lambda _, node: Node(node.op, node.inputs).outputs if node.owner else node.outputs)
    owners = [node.owner for node in ancestors(rebuilt)]
    assert owners == [node.owner for node in ancestors([wire])] and {"first", "output"} <= set(owners)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 9), st.integers(0, 5)), max_size=8))
def test_ops_that_overlap_share_the_time(runs):
    spans = [Span(Op(name, "Kind"), begin, begin + length) for name, begin, length in runs]
    expected = {span.op: 0 for span in spans}
    for second in range(15):
        running = [span.op for span in spans if span.begin <= second < span.end]
        for op in running:
            expected[op] += 1 / len(running)
    assert seconds_by_op(spans) == pytest.approx(expected)
