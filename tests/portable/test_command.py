"""What the command refuses, and that it then leaves nothing."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from decoders import DECODERS
from exporting import chain, command, lstm, save
from harness import Net, linear

from returnn_tf.export.onnx import elementwise

SMALL = chain(linear("data", 2, "tanh"))


def code(text):
    return chain({"class": "eval", "eval": text}, linear("l0", 2))


def refusal(capsys, network, *flags, **settings):
    config = save(network, Net(network).values, **settings)
    before = set(Path().iterdir())
    assert command("export", config, *flags) == 1
    assert set(Path().iterdir()) == before
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("network", "flags", "message"),
    [
        (SMALL, "", "Name the format with --format. Choose from: onnx, savedmodel."),
        (SMALL, "--format onxx", "Did you mean 'onnx'?"),
        (SMALL, "--format onnx --streamin", "Did you mean '--streaming'?"),
        (SMALL, "--format onnx --search --steps", "different kinds of export"),
        (SMALL, "--format onnx --layer outptu", "Did you mean 'output'?"),
        (SMALL, "--format onnx --layer data", "would have the name 'data'"),
        (SMALL, "--format onnx --steps", "must be a rec layer with a choice"),
        (SMALL, "--format onnx --output model.config", "model.config exists"),
        (SMALL, "--format onnx --output model.config/x", "Cannot write model.config/x"),
        (SMALL, "--format onnx --verify_on dev", "Set dev"),
        (DECODERS["attention"], "--format onnx --layer output/prob --streaming", "layer 'encoder' (class rec)"),
        (chain(lstm(direction=-1), lstm()), "--format savedmodel --streaming", "layer 'l0' (class rec)"),
        (
            chain({"class": "dropout", "dropout": 0.5, "dropout_on_forward": True}, lstm()),
            "--format onnx",
            "layer 'l0'",
        ),
        (code("tf.math.digamma(source(0))"), "--format onnx", "layer 'l0' (class eval)"),
        (code("tf.py_function(abs, [source(0)], tf.float32)"), "--format savedmodel", "layer 'l0' (class eval)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(capsys, network, flags, message):
    assert message in refusal(capsys, network, *flags.split())


@pytest.mark.parametrize("flags", [[], ["--streaming"]])
def test_an_export_that_computes_something_else_is_not_kept(capsys, monkeypatch, flags):
    monkeypatch.setitem(elementwise._OPS, "tanh", "Softsign")
    assert "was not kept: output differs by" in refusal(capsys, SMALL, "--format", "onnx", *flags)


def test_without_the_extra_the_install_command_is_given(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install ".[onnx]"' in refusal(capsys, SMALL, "--format", "onnx")


def test_a_model_that_cannot_take_random_inputs_is_checked_on_its_data(capsys):
    network = {
        "a-b": {"class": "slice", "from": "data", "axis": "T", "slice_step": 2},
        "output": {"class": "copy", "from": "a-b", "size_target": "classes"},
    }
    assert "--verify_on dev" in refusal(capsys, network, "--format", "onnx")
    dev = {"class": "StaticDataset", "data": [{"data": [[0.5] * 6] * 2 * n, "classes": [1] * n} for n in (2, 3)]}
    config = save(network, Net(network).values, dev=dev)
    assert command("export", config, "--format=onnx", "--verify_on", "dev", "--layer", "output,a-b") == 0
    session = onnxruntime.InferenceSession("model.onnx")
    assert [x.name for x in session.get_outputs()] == ["output", "output_lengths", "a_b", "a_b_lengths"]


def test_each_dynamic_axis_has_its_lengths():
    network = chain({"class": "slice", "axis": "stag:width", "slice_step": 2})
    Path("image.py").write_text(
        "from returnn.tf.util.data import batch_dim, SpatialDim, FeatureDim\n"
        "extern_data = {'data': {'dims': [batch_dim, SpatialDim('height'), SpatialDim('width'), FeatureDim('f', 1)]}}"
    )
    assert command("export", save(network, {}), "image.py", "--format", "onnx", "--output", "new/image.onnx") == 0
    inputs = {
        "data": np.ones((2, 3, 5, 1), "float32"),
        "data_lengths": np.int32([3, 1]),
        "data_lengths_1": np.int32([2, 5]),
    }
    out = onnxruntime.InferenceSession("new/image.onnx").run(["output", "output_lengths", "output_lengths_1"], inputs)
    assert [out[0].sum((1, 2, 3)).tolist(), out[1].tolist(), out[2].tolist()] == [[3, 3], [3, 1], [1, 3]]


def test_a_step_may_have_config_code_and_names_its_layer_if_that_is_refused(capsys):
    def decoder(text):
        network = DECODERS["feed-forward transducer"]
        unit = network["output"]["unit"]
        changed = {"raw": unit["embed"], "embed": {"class": "eval", "from": "raw", "eval": text}}
        return network | {"output": network["output"] | {"unit": unit | changed}}

    flags, clipped = ("--format", "onnx", "--steps"), decoder("tf.clip_by_value(source(0), -0.1, 0.1)")
    assert "layer 'output/embed'" in refusal(capsys, decoder("tf.math.digamma(source(0))"), *flags)
    assert command("export", save(clipped, Net(clipped).values), *flags) == 0
    assert sorted(file.name for file in Path("model.onnx").iterdir()) == ["start.onnx", "step.onnx"]


def test_a_stream_that_only_tells_the_size_of_the_batch_needs_no_lengths():
    network = chain(linear("data:classes", 2), lstm(unit="gru", initial_state="keep_over_epoch"))
    Path("twins.py").write_text(
        "from returnn.tf.util.data import SpatialDim\n"
        "time = SpatialDim('time')\n"
        "extern_data = {key: {**x, 'same_dim_tags_as': {'t': time}} for key, x in extern_data.items()}"
    )
    assert command("export", save(network, Net(network).values), "twins.py", "--format", "onnx") == 0
    assert "data_lengths" not in [x.name for x in onnxruntime.InferenceSession("model.onnx").get_inputs()]
