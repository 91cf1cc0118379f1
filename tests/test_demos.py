"""The demos compile as they are. That they learn is too slow for a test: docs/demos.md has their results."""

from pathlib import Path

import pytest

from returnn_tf.config import load_config
from returnn_tf.network import Mode, compile_network

DEMOS = Path(__file__).resolve().parent.parent / "demos"


@pytest.mark.parametrize("file", [*sorted(DEMOS.glob("*.config")), DEMOS / "g2p" / "g2p.config"], ids=lambda f: f.stem)
def test_a_demo_compiles_for_training_and_search(file):
    config = load_config([file])
    trained = compile_network(config, Mode(train=True, score=True))
    assert trained.objective().dims == ()
    assert compile_network(config, Mode(search=True)).parameters.keys() == trained.parameters.keys()
