"""The commands `check` and `draw`."""

import cProfile
import itertools
import pstats
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from harness import compiled, linear
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf import inspection
from returnn_tf.errors import UserError
from returnn_tf.graph.program import Program
from returnn_tf.inspection.layout import lay_out
from returnn_tf.inspection.spelling import meant_setting, misspelt_settings

ROOT = Path(__file__).parent.parent
SVG = "{http://www.w3.org/2000/svg}"
DECODER = """
extern_data = {"data": {"dim": 6}, "classes": {"dim": 4, "sparse": True}}
unit = {
    "embed": {"class": "linear", "from": "output", "n_out": 3},
    "state": {"class": "linear", "from": ["prev:embed", "prev:state", "base:summary"], "n_out": 5},
    "prob": {"class": "softmax", "from": "state", "target": "classes", "loss": "ce"},
    "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 2},
    "end": {"class": "compare", "from": "output", "value": 0},
}
network = {
    "summary": {"class": "reduce", "from": "data", "mode": "mean", "axis": "T"},
    "output": {"class": "rec", "from": [], "target": "classes", "max_seq_len": 9, "unit": unit},
}
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text):
        Path("net.py").write_text(text, encoding="utf-8")
        return ["net.py"]

    return write


def rows_of(capsys):
    return {cells[0]: cells[1:] for line in capsys.readouterr().out.splitlines() if (cells := re.split(r" {2,}", line))}


def test_check_lists_shapes_parameters_and_what_runs_in_the_loop(config, capsys):
    inspection.check(config(DECODER), {})
    rows = rows_of(capsys)
    assert rows["summary"] == ["reduce", "[B, F(6)]"]
    assert rows["output/embed"] == ["linear", "[B, F(3)]", "15", "before it", "in the loop"]
    assert rows["output/state"] == ["linear", "[B, F(5)]", "75", "in the loop", "in the loop"]
    assert rows["output/prob"] == ["softmax", "[B, F(4)]", "24", "ce", "after it", "in the loop"]
    assert rows["output/end"] == ["compare", "[B, beam(2)] bool", "unused", "in the loop"]
    assert "Parameters: 114, of which 114 are trained (0.0 MB)." in rows


def test_check_follows_the_setting_that_keeps_work_in_the_loop(config, capsys):
    inspection.check(config(DECODER), {"optimize_move_layers_out": "false"})
    assert rows_of(capsys)["output/prob"][-2:] == ["in the loop", "in the loop"]


def test_a_shared_parameter_counts_once_and_a_frozen_one_is_not_trained(config, capsys):
    network = {
        "a": linear("data", 6),
        "b": linear("a", 6, reuse_params="a"),
        "output": linear("b", 1, trainable=False),
    }
    inspection.check(config(f"extern_data = {{'data': {{'dim': 6}}}}\nnetwork = {network}"), {})
    output = capsys.readouterr().out
    assert "Parameters: 49, of which 42 are trained" in output and "No layer has a loss" in output


def test_check_finds_a_mistake_that_only_search_has(config):
    text = DECODER + "if config.value('task') == 'search':\n    unit['end']['from'] = 'outptu'"
    with pytest.raises(UserError, match=r"Did you mean 'output'\?\nThis arises in search"):
        inspection.check(config(text), {})


def test_check_takes_the_last_network_of_get_network(config, capsys):
    text = DECODER + "num_epochs = 3\ndef get_network(epoch, **_):\n"
    text += "    return {'output': {'class': 'linear', 'from': 'data', 'n_out': epoch}}"
    inspection.check(config(text), {})
    assert rows_of(capsys)["output"] == ["linear", "[B, T, F(3)]", "21"]


def test_check_of_a_conformer_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", ROOT / "rnn.py", "check", ROOT / "tests/conformer.config"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Layers in training: 327." in done.stdout
    assert "numpy" in done.stderr and not re.search(r"\| +(tensorflow|h5py|typeguard)$", done.stderr, re.MULTILINE)


def chain_program(length, layer):
    network = {f"l{i}": layer(f"l{i - 1}" if i else "data") for i in range(length)}
    built = compiled({**network, "output": {"class": "copy", "from": f"l{length - 1}"}})
    return Program({"y": built.layers["output"].value})


def test_a_chain_of_5000_layers_builds_without_recursion():
    program = chain_program(5000, lambda source: {"class": "activation", "activation": "tanh", "from": source})
    assert sys.getrecursionlimit() < 5000 < len(program.nodes) < 5020


def test_the_work_for_a_chain_grows_linearly():
    def calls(length):
        with cProfile.Profile() as profile:
            chain_program(length, lambda source: linear(source, 2))
        return pstats.Stats(profile).total_calls

    calls(2)  # fills the caches
    assert calls(500) < 10.2 * calls(50)


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("num_epoch", "num_epochs"),
        ("learning_rte", "learning_rate"),
        ("batchsize", "batch_size"),
        ("optimiser", "optimizer"),
        ("max_seq_len", "max_seq_length"),
        ("behaviour_version", "behavior_version"),
        ("modle", "model"),
        *((key, None) for key in ("i", "data", "mode", "layers", "num_layers", "dropout", "beam_size", "l2", "test")),
        *((key, None) for key in ("BATCH_SIZE", "_batch_size", "network2", "dev_batch_size", "batch_size_factor")),
    ],
)
def test_what_looks_like_a_misspelt_setting(key, meant):
    assert meant_setting(key) == meant


def test_only_keys_that_nothing_reads_are_reported(config):
    text = "num_epoch = 3\nif True:\n    batchsize = 1\nlearning_rat = 2\nrate = learning_rat\noptimiser = 1\n"
    text += "code = \"config.int('optimiser')\"\ndef f():\n    max_seq = 1\n"
    warnings = list(misspelt_settings([Path(config(text)[0])], {"devise": "cpu", "random_sed": "1", "task": "eval"}))
    assert [warning.partition(" is no")[0] for warning in warnings] == [
        "++random_sed",
        "net.py:1: num_epoch",
        "net.py:3: batchsize",
    ]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({}, [("train", "inc_seq_length"), ("train", "start_batch")]),
        ({"start_batch": "0"}, [("train", "inc_seq_length")]),
        ({"task": "forward"}, [("forward", "forward_callback")]),
        ({"task": "search"}, []),
    ],
)
def test_check_warns_of_each_setting_that_the_task_will_refuse(config, capsys, overrides, expected):
    settings = "inc_seq_length = 5\nstart_batch = 3\nextra_updates = None\nforward_callback = print\n"
    inspection.check(config(DECODER + settings), overrides)
    assert re.findall(r"The task (\w+) will refuse the setting (\w+)", capsys.readouterr().out) == expected


def test_draw_boxes_the_loop_and_shows_the_shapes(config):
    inspection.draw(config(DECODER), {})
    picture = ElementTree.parse("net.svg").getroot()
    texts = [element.text for element in picture.iter(f"{SVG}text")]
    assert {"loop output", "[B, F(5)]", "[B, T, F(6)]", "softmax, ce", "from the step before"} <= set(texts)

    box = next(rect for rect in picture.iter(f"{SVG}rect") if rect.get("stroke-dasharray") == "7 4")
    left, top, width, height = (float(box.get(key)) for key in ("x", "y", "width", "height"))
    for node in picture.iter(f"{SVG}g"):
        x, y = (float(node.find(f"{SVG}rect").get(key)) for key in "xy")
        assert (left < x < left + width and top < y < top + height) == node[0].text.startswith("output/")


def test_draw_escapes_names(config):
    name = '<script>&"\x01é'
    network = {name: linear("data", 2), "output": linear(name, 2)}
    inspection.draw([*config(f"extern_data = {{'data': {{'dim': 6}}}}\nnetwork = {network}"), "out/a.svg"], {})
    assert '<script>&"\\x01é' in [element.text for element in ElementTree.parse("out/a.svg").iter(f"{SVG}text")]


def test_draw_needs_a_config(config):
    with pytest.raises(UserError, match="takes a config"):
        inspection.draw(["a.svg"], {})


@st.composite
def graphs(draw):
    groups = sorted(draw(st.lists(st.sampled_from([(), ("a",), ("a", "b"), ("c",)]), min_size=1, max_size=12)))
    names = [f"n{i}" for i in range(len(groups))]
    edges = draw(st.lists(st.tuples(st.sampled_from(names), st.sampled_from(names)), max_size=20, unique=True))
    return {name: draw(st.integers(20, 200)) for name in names}, dict(zip(names, groups, strict=True)), edges


@settings(max_examples=100, deadline=None, derandomize=True)
@given(graphs())
def test_in_a_layout_nothing_overlaps(graph):
    widths, groups, edges = graph
    layout = lay_out(widths, groups, edges)
    for a, b in itertools.combinations(widths, 2):
        if layout.rows[a] == layout.rows[b]:
            assert groups[a] == groups[b] and not {(a, b), (b, a)} & set(edges)
            assert abs(layout.centres[a] - layout.centres[b]) > (widths[a] + widths[b]) / 2
    for edge, route in layout.routes.items():
        for row, x in enumerate(route, min(map(layout.rows.get, edge)) + 1):
            assert all(abs(x - layout.centres[n]) > widths[n] / 2 for n in widths if layout.rows[n] == row)
