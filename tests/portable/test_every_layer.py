"""Each row of the layers' table gives our results in ONNX and in chunks, or is refused by name."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import Net, assert_close
from layer_table import STREAMS

from returnn_tf.backend import Environment, lower
from returnn_tf.errors import UserError
from returnn_tf.export.onnx import files
from returnn_tf.export.portable.function import function_of, input_name, layer_results
from returnn_tf.export.portable.verification import in_chunks, random_inputs
from returnn_tf.export.streaming import chunk_function
from returnn_tf.graph.primitives.sources import Parameter

TABLES = sorted(Path(__file__).parents[1].glob("layers/rows_*.py"))
ROWS = [row for file in TABLES for row in runpy.run_path(str(file))["ROWS"] if "loss" not in row.layer]


def in_onnx(function, values):
    files.write(Path("row.onnx"), {"row": function}, values)
    return files.read(Path("row.onnx"), {"row": function})["row"]


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=str)
def test_row(row):
    helpers = {"gain": {"class": "variable", "shape": (6,)}, "x": {"class": "copy", "from": "data"}, **row.helpers}
    net = Net({**helpers, "output": {"from": "x", **row.layer}}, {**STREAMS, **row.streams}, **row.settings)
    values = {**net.values, "global_step": np.int64(0)}
    results = {name: x.wire for name, x in layer_results(net.network, ["output"]).items()}
    whole = function_of(net.network, results, "output")

    def ours(inputs):
        environment = Environment(lambda op: values[op.name] if isinstance(op, Parameter) else inputs[input_name(op)])
        return {name: np.asarray(x) for name, x in lower(whole.outputs, environment).items()}

    try:
        call = in_onnx(whole, values)
    except UserError as error:
        assert "cannot be exported to ONNX" in error.message and error.place.label.startswith("layer ")
        return
    for lengths in ([7, 1, 0, 4], [0, 0]):
        inputs = random_inputs(whole, lengths, seed=0)
        assert_close(call(inputs), ours(inputs), 1e-4)

    try:
        chunked = chunk_function(net.network, ["output"])
    except UserError as error:
        assert "cannot be streamed" in error.message and error.place.label.startswith("layer ")
        return
    inputs = random_inputs(whole, [9, 1, 4], seed=0)
    assert_close(in_chunks(chunked, in_onnx(chunked, values), inputs, 2, wanted := ours(inputs)), wanted, 1e-4)
