"""Exported graphs, loaded as the RASR decoder loads them."""

import numpy as np
import pytest
import tensorflow as tf
from harness import EXTERN_DATA, Net, assert_close, linear

from returnn_tf.backend.model import write_checkpoint
from returnn_tf.config import Config
from returnn_tf.errors import UserError
from returnn_tf.export.compile_graph import compile_graph
from returnn_tf.network import Mode

LSTM = {"class": "rec", "unit": "nativelstm2", "from": "data", "n_out": 3}


class Decoder:
    def __init__(self, network, folder, search=False):
        self.net = Net(network, mode=Mode(search=search), eager=True)
        write_checkpoint(folder / "net.001", {**self.net.values, "global_step": np.int64(0)})
        config = Config({"network": network, "extern_data": EXTERN_DATA})
        compile_graph(
            config, folder / "g.meta", search=search, params_list=folder / "params", state_list=folder / "states"
        )
        self.meta = tf.compat.v1.MetaGraphDef.FromString((folder / "g.meta").read_bytes())
        with tf.Graph().as_default():
            tf.import_graph_def(self.meta.graph_def, name="")
            self.session = tf.compat.v1.Session()
        saver = self.meta.saver_def
        self.session.run(saver.restore_op_name, {saver.filename_tensor_name: str(folder / "net.001")})

    def run(self, fetches, features):
        name = "extern_data/placeholders/data/data"
        return self.session.run(fetches, {f"{name}:0": [features], f"{name}_dim0_size:0": [len(features)]})


def test_a_hybrid_model_has_rasrs_names_and_needs_only_the_lstm_library(tmp_path):
    decoder = Decoder({"fw-0": LSTM, "output": {"class": "softmax", "from": "fw-0", "loss": "ce"}}, tmp_path)
    (sequence,) = decoder.net.sequences([5])
    output, hidden = decoder.run(["output/output_batch_major:0", "fw__0/rec/output_batch_major:0"], sequence["data"])
    assert_close(output, np.array(decoder.net.forward([sequence])))
    assert hidden.shape == (1, 5, 3)
    assert set((tmp_path / "params").read_text().split()) == set(decoder.net.values)
    ops = {node.op for node in decoder.meta.graph_def.node}
    assert {op for op in ops if not hasattr(tf.raw_ops, op)} == {"NativeLstm2"}


def test_a_graph_with_search_gives_the_n_best_list(tmp_path):
    unit = {
        "state": {**LSTM, "from": ["data:source", "prev:embed"]},
        "prob": {"class": "softmax", "from": "state", "target": "classes"},
        "output": {"class": "choice", "from": "prob", "target": "classes", "beam_size": 3},
        "embed": linear("output", 2),
    }
    decoder = Decoder({"output": {"class": "rec", "from": "data", "unit": unit}}, tmp_path, search=True)
    (sequence,) = decoder.net.sequences([4])
    labels, scores = decoder.run(["output/output_batch_major:0", "output/beam_scores:0"], sequence["data"])
    assert_close(list(zip(scores[0], labels, strict=True)), decoder.net.forward([sequence])[0])


def test_kept_state_lets_a_sequence_come_in_pieces(tmp_path):
    decoder = Decoder({"output": {**LSTM, "initial_state": "keep_over_epoch_no_init"}}, tmp_path)
    states = (tmp_path / "states").read_text().split()
    assert states == ["output/rec/keep_state_c", "output/rec/keep_state_h"]
    decoder.session.run([f"{name}/Assign" for name in states])
    fetches = ["output/output_batch_major:0", *decoder.meta.collection_def["update_ops"].node_list.value]
    whole = Net({"output": LSTM}, eager=True)
    (sequence,) = whole.sequences([5])
    pieces = [decoder.run(fetches, piece)[0][0] for piece in np.split(sequence["data"], [2])]
    assert_close(np.concatenate(pieces), whole.forward([sequence])[0])


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"\.meta"):
        compile_graph(Config(), tmp_path / "graph.bin", search=False, params_list=None, state_list=None)
