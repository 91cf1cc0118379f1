"""What needs RASR or KenLM has a type, and is refused only by a task that needs its value."""

import pytest
from harness import EXTERN_DATA, compiled, linear
from rasr_exports import export, read_meta

from returnn_tf.config import Config
from returnn_tf.engine import run_task
from returnn_tf.errors import UserError
from returnn_tf.inspection import check
from returnn_tf.network import Mode

PROBS = {"class": "softmax", "from": "data", "n_out": 4}
NEED_RASR = {
    "sprint": {"output": {**PROBS, "loss": "sprint", "loss_opts": {"sprint_opts": {}}}},
    "fast_bw": {"output": {**PROBS, "loss": "fast_bw", "loss_opts": {"sprint_opts": {}, "tdp_scale": 0.0}}},
    "via_layer": {
        "probs": PROBS,
        "align": {"class": "fast_bw", "from": "probs", "align_target": "sprint", "sprint_opts": {}},
        "output": {"class": "copy", "from": "probs", "loss": "via_layer", "loss_opts": {"align_layer": "align"}},
    },
}
UNIT = {
    "lm": {"class": "kenlm", "from": "prev:output", "lm_file": "lm.bin", "dense_output": True},
    "logits": linear("data:source", 4, target="classes", loss="ce", loss_opts={"input_type": "logits"}),
    "fused": {"class": "combine", "kind": "add", "from": ["logits", "lm"]},
    "output": {"class": "choice", "from": "fused", "input_type": "logits", "target": "classes", "beam_size": 2},
}
FUSION = {"output": {"class": "rec", "from": "data", "unit": UNIT}}
DATA = {"class": "DummyDataset", "input_dim": 6, "output_dim": 4, "num_seqs": 2}


@pytest.mark.parametrize("network", [*NEED_RASR.values(), FUSION], ids=[*NEED_RASR, "kenlm"])
def test_check_and_export_accept_them(network, tmp_path, capsys):
    settings = {"network": network, "extern_data": EXTERN_DATA, "train": {"class": "ExternSprintDataset"}}
    (tmp_path / "config.py").write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
    check([str(tmp_path / "config.py")], {})
    assert "output" in capsys.readouterr().out
    graph = read_meta(export(tmp_path, network, settings=settings)).graph_def
    assert "output/output_batch_major" in {node.name for node in graph.node}


@pytest.mark.parametrize("name", NEED_RASR)
def test_training_says_what_to_do_without_rasr(name):
    with pytest.raises(UserError, match=r"layer '(output|align)'.*needs a RASR process.*use the loss ctc"):
        run_task(Config({"network": NEED_RASR[name], "extern_data": EXTERN_DATA, "train": DATA}))


def test_search_says_what_to_do_without_kenlm(tmp_path):
    assert repr(compiled(FUSION, mode=Mode(search=True)).traced["output/lm"].value).endswith("F(4)]")
    with pytest.raises(UserError, match=r"layer 'output/lm'.*KenLM.*preload_from_files"):
        export(tmp_path, FUSION, search=1)
