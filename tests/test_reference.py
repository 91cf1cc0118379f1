"""The reference pages are up to date, and every example in them runs."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from harness import Net, assert_close
from layer_table import LABEL_LENGTHS, LENGTHS, STREAMS

from returnn_tf.compat.dims import FeatureDim, SpatialDim
from returnn_tf.config import load_config
from returnn_tf.errors import UserError
from returnn_tf.layers.cells import CELLS
from returnn_tf.network import Mode
from returnn_tf.network.layer import LAYERS
from returnn_tf.network.loss import LOSSES
from returnn_tf.tensor import BATCH

DOCS = Path(__file__).parent.parent / "docs"
GENERATOR = runpy.run_path(str(DOCS / "generate_reference.py"))
CLASSES = [
    pytest.param(cls, names, id=f"{registry.kind}:{names[0]}")
    for registry in (LAYERS, LOSSES, CELLS)
    for cls, names in GENERATOR["library"](registry).items()
]


def test_the_pages_are_up_to_date():
    stale = [path.name for path, text in GENERATOR["pages"]().items() if path.read_text(encoding="utf-8") != text]
    assert not stale, f"{stale} changed. Run: python docs/generate_reference.py"


@pytest.mark.parametrize(("cls", "names"), CLASSES)
def test_the_example_runs(cls, names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # an example may write a file
    description, text = GENERATOR["description_and_example"](cls, names[0])
    assert description and text, f"The docstring of {cls.__name__} needs a description, then 'Example: {{...}}'."
    assert any(f'"{name}"' in text.lower() for name in names)
    example = eval(text, {"FeatureDim": FeatureDim, "SpatialDim": SpatialDim, "batch_dim": BATCH, "numpy": np})
    net = Net({"output": example} if "class" in example else example, STREAMS, mode=Mode(score=True), eager=True)
    sequences = net.sequences(LENGTHS, labels=LABEL_LENGTHS)
    if cls.__module__.endswith(".external"):
        with pytest.raises(UserError, match=r"RASR|KenLM"):
            net.scores(sequences) if net.network.scores else net.forward(sequences)
        return
    results = net.run("forward", lambda: net.output.results, sequences)
    for found in [*results.values(), *(net.scores(sequences).values() if net.network.scores else ())]:
        assert not np.isnan(found).any()


def test_the_page_on_layers_of_ones_own(tmp_path, monkeypatch):
    for registry in (LAYERS, LOSSES):
        monkeypatch.setattr(registry, "_classes", dict(registry.classes))
    code = "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "own-layers.md").read_text(), re.DOTALL))
    (tmp_path / "own.py").write_text(code)
    config = load_config([tmp_path / "own.py"])

    net = Net(
        config.typed_value("network"),
        config.typed_value("extern_data"),
        layer="normed",
        mode=Mode(score=True),
        eager=True,
    )
    sequences = net.sequences([3, 1])
    scale = net.values["normed/scale"]
    wanted = [s["data"] / np.sqrt((s["data"] ** 2).mean(axis=1, keepdims=True) + 1e-5) * scale for s in sequences]
    assert_close(net.forward(sequences), wanted)
    assert_close(net.scores(sequences)["score", "normed"], sum(np.maximum(0.5 - y, 0).sum() for y in wanted))
