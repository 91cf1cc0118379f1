"""Every layer and cell exports to ops that TensorFlow 1.15 knows."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from layer_table import STREAMS
from rasr_exports import export, unknown_to_tensorflow_1

from returnn_tf.compat.dims import FeatureDim, SpatialDim
from returnn_tf.layers.cells import CELLS
from returnn_tf.network.layer import LAYERS
from returnn_tf.tensor import BATCH

GENERATOR = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_reference.py"))
CLASSES = {names[0]: cls for registry in (LAYERS, CELLS) for cls, names in GENERATOR["library"](registry).items()}
del CLASSES["kenlm"]  # its values are refused, as tests/layers/test_external.py shows


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSES)
def test_the_example_of_each_class(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, text = GENERATOR["description_and_example"](CLASSES[name], name)
    example = eval(text, {"FeatureDim": FeatureDim, "SpatialDim": SpatialDim, "batch_dim": BATCH, "numpy": np})
    file = export(tmp_path, {"output": example} if "class" in example else example, STREAMS, stock_ops_only=True)
    assert unknown_to_tensorflow_1(file) == set()
