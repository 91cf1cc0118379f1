"""The flags of compile_tf_graph.py, and the names in its graphs."""

import json

import numpy as np
import pytest
import tensorflow as tf
from decoders import CHOICE, DECODERS, lstm, network, prob
from harness import Net, assert_close, linear, padded
from rasr_exports import export, read_meta

from returnn_tf.errors import UserError

CLASSIFIER = {"hidden": linear("data", 5, "tanh"), "output": {"class": "softmax", "from": "hidden", "loss": "ce"}}
DROPPING = {**CLASSIFIER, "output": {**CLASSIFIER["output"], "dropout": 0.5}}
OUTPUT = "output/output_batch_major:0"


class Loaded:
    """A graph with the net's parameters, and a ragged batch for it."""

    def __init__(self, file, net):
        self.meta, self.sequences, self.feeds = read_meta(file), net.sequences([4, 2]), {}
        with tf.Graph().as_default():
            tf.compat.v1.train.import_meta_graph(self.meta)
            self.session = tf.compat.v1.Session()
            self.session.run(tf.compat.v1.global_variables_initializer())
            for variable in tf.compat.v1.global_variables():
                if (name := variable.name.removesuffix(":0")) in net.values:
                    variable.load(net.values[name], self.session)
        for key, stream in net.network.extern_data.streams.items():
            batch, lengths = padded([each[key] for each in self.sequences], stream.data)
            name = f"extern_data/placeholders/{key}/{key}"
            self.feeds |= {f"{name}:0": batch, f"{name}_dim0_size:0": lengths[0]}

    def run(self, fetches, more=()):
        return self.session.run(fetches, self.feeds | dict(more))


def nodes_in(file, collection):
    return list(read_meta(file).collection_def[collection].node_list.value)


def test_eval_adds_the_losses_and_their_summary_and_weights_can_be_read(tmp_path):
    net = Net(DROPPING, eager=True)
    graph = Loaded(export(tmp_path, DROPPING, eval=1, summaries_tensor_name="report"), net)
    scores = net.scores(graph.sequences)
    reported = {x.tag: x.simple_value for x in tf.compat.v1.Summary.FromString(graph.run("report:0")).value}
    for name, kind in {"loss": "score", "error": "error", "count": "count"}.items():
        assert_close(graph.run(f"objective/{name}_output:0"), scores[kind, "output"])
        assert_close(reported[f"objective/{name}_output"], scores[kind, "output"])
    assert_close(graph.run(["output/W/read:0", "output/b/read:0"]), [net.values["output/W"], net.values["output/b"]])


def test_train_turns_dropout_on(tmp_path):
    graph = Loaded(export(tmp_path, DROPPING, train=1), Net(DROPPING, eager=True))
    assert len({graph.run("objective/objective:0") for _ in range(8)}) > 1  # of 32 masks, two may well be equal


def test_the_train_flag_can_be_an_input(tmp_path):
    layers = {**CLASSIFIER, "hidden": {"class": "batch_norm", "from": "data", "masked_time": True, "momentum": 0.5}}
    settings = {"behavior_version": 12}
    net = Net(layers, eager=True, **settings)
    file = export(tmp_path, layers, settings=settings, train=-1)
    graph, updates = Loaded(file, net), nodes_in(file, "update_ops")
    for flag in (False, False, True):
        output = graph.run([OUTPUT, *updates], {"globals/train_flag:0": flag})[0]
        assert np.allclose(output[0], net.forward(graph.sequences)[0], atol=1e-5) != flag
    assert not np.allclose(graph.run(OUTPUT)[0], net.forward(graph.sequences)[0], atol=1e-5)


@pytest.mark.parametrize(("epoch", "hidden"), [(1, {"a"}), (2, {"a", "b"}), (None, {"a", "b"})])
def test_the_epoch_picks_a_stage_of_pretraining(tmp_path, epoch, hidden):
    layers = {"a": linear("data", 2), "b": linear("a", 2), "output": linear("b", 2)}
    listed = tmp_path / "params"
    export(tmp_path, layers, settings={"pretrain": "default"}, epoch=epoch, output_file_model_params_list=listed)
    assert set(listed.read_text().split()) == {f"{name}/{part}" for name in {*hidden, "output"} for part in "Wb"}


def test_state_variables_are_listed_and_not_restored(tmp_path):
    layers = {"output": lstm("data", initial_state="keep_over_epoch_no_init")}
    file = export(tmp_path, layers, output_file_state_vars_list=tmp_path / "states")
    assert (tmp_path / "states").read_text().split() == ["output/rec/keep_state_c", "output/rec/keep_state_h"]
    (names,) = (node for node in read_meta(file).graph_def.node if node.name == "save/RestoreV2/tensor_names")
    assert names.attr["value"].tensor.string_val == [
        b"global_step",
        b"output/rec/W",
        b"output/rec/W_re",
        b"output/rec/b",
    ]


def test_the_description_of_a_step_follows_returnns_order_of_choices(tmp_path):
    unit = {name: {**CHOICE, "score_dependent": name == "z"} for name in "za"}
    unit |= {f"embed_{name}": linear(f"prev:{name}", 2) for name in "za"} | {"prob": prob("embed_z", "embed_a")}
    info = tmp_path / "info.json"
    file = export(tmp_path, network(unit), rec_step_by_step="output", rec_step_by_step_output_file=info)
    found = json.loads(info.read_text())
    assert found["stochastic_var_order"] == ["output", "a", "z"]
    assert found["stochastic_vars"]["a"] == {"choice_state_var": "stochastic_var_choice_a"}
    assert nodes_in(file, "decode_ops") == [
        found["stochastic_vars"][name]["calc_scores_op"] for name in ("output", "z")
    ]
    assert found["state_vars"]["stochastic_var_scores_z"]["shape"] == [None, 4]
    assert nodes_in(file, "global_vars") == ["IO/i:0"]


@pytest.mark.parametrize("suffix", [".metatxt", ".pb", ".pbtxt", ".logdir"])
def test_other_formats_hold_the_same_graph(tmp_path, suffix):
    from google.protobuf import text_format

    file = export(tmp_path, CLASSIFIER, output_file=tmp_path / f"graph{suffix}")
    v1 = tf.compat.v1
    graph = {
        ".metatxt": lambda: text_format.Parse(file.read_text(), v1.MetaGraphDef()).graph_def,
        ".pbtxt": lambda: text_format.Parse(file.read_text(), v1.GraphDef()),
        ".pb": lambda: v1.GraphDef.FromString(file.read_bytes()),
        ".logdir": lambda: v1.GraphDef.FromString([*v1.train.summary_iterator(str(*file.iterdir()))][1].graph_def),
    }[suffix]()
    assert {"output/W", "output/output_batch_major"} <= {node.name for node in graph.node}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"update_i_in_graph": True}, "Name their layer with --rec_step_by_step"),
        ({"rec_step_by_step": "output", "eval": 1}, "Remove --train and --eval"),
        ({"rec_step_by_step": "outptu"}, "There is no layer 'outptu'"),
        ({"rec_step_by_step": "encoder"}, "'encoder' must be a rec layer with a choice"),
        ({"epoch": 0}, "count from 1"),
    ],
)
def test_bad_flags_are_refused(tmp_path, flags, words):
    with pytest.raises(UserError, match=words):
        export(tmp_path, DECODERS["attention"], **flags)


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"\.meta"):
        export(tmp_path, CLASSIFIER, output_file=tmp_path / "graph.bin")


def test_state_lengths_that_are_no_tensor_are_refused(tmp_path):
    attention = {"class": "self_attention", "from": "data", "num_heads": 1, "total_key_dim": 2, "n_out": 2}
    with pytest.raises(UserError, match=r"state_var_lengths of 'output'.*int32 placeholder"):
        export(tmp_path, {"output": {**attention, "initial_state": "keep_over_epoch", "state_var_lengths": 3}})
