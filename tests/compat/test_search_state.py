"""What config code sees of a search."""

import numpy as np
import pytest
from harness import Net, assert_close, linear, softmax

from returnn_tf.compat.search import SelectSearchSourcesLayer
from returnn_tf.compat.tf1 import tf
from returnn_tf.compat.tf_helpers import get_shared_vocab, tile_transposed, where_bc
from returnn_tf.errors import UserError
from returnn_tf.network import Mode


def searching(choice=(), unit=(), after=(), **options):
    """Three labels for each frame, whose scores depend on the label before."""
    layers = {
        "embed": linear("prev:output", 2),
        "prob": {"class": "softmax", "from": ["embed", "data:source"], "n_out": 3},
        "output": {"class": "choice", "from": "prob", "beam_size": 27, "length_normalization": False, **dict(choice)},
        **dict(unit),
    }
    layers["output"]["n_out"] = 3
    network = {"output": {"class": "rec", "from": "data", "unit": layers}, **dict(after)}
    return Net(network, mode=Mode(search=True), **{"eager": True, **options})


def possible(hypotheses):
    return {tuple(labels): score for score, labels in hypotheses if score > -np.inf}


def test_scores_are_combined_with_a_text_and_with_layers_from_outside():
    def spelt(source, **_):
        return source(0) + tf.gather(get_shared_vocab(["", "a", "bb"]), source(1))

    def combine(layer, scores_in, scores_base, batch_dim, base_beam_in, **_):
        text = tf.reshape(layer.explicit_search_sources[0].output.placeholder, [batch_dim, -1])[:, :base_beam_in]
        lengths = layer.network.parent_net.get_layer("data").output.get_sequence_lengths()
        limits = tf.reshape(tile_transposed(lengths, 0, base_beam_in), [batch_dim, -1])
        too_long = tf.strings.length(text)[:, :, None] + tf.range(layer.output.dim) > limits[:, :, None]
        return where_bc(too_long, -np.inf, scores_in + scores_base)

    text = {"class": "eval", "from": ["prev:text", "output"], "eval": spelt}
    net = searching(
        {"custom_score_combine": combine, "explicit_search_sources": ["prev:text"]},
        {"text": text | {"out_type": {"shape": (), "dtype": "string"}}},
        eager=False,
    )
    sequences = net.sequences([3, 2])
    for got, everything in zip(net.forward(sequences), searching().forward(sequences), strict=True):
        assert_close(possible(got), {key: x for key, x in possible(everything).items() if sum(key) <= len(key)})


def test_the_first_step_shows_one_hypothesis():
    def to_the_last_place(scores_in, scores_base, t, **_):
        return scores_in + where_bc(t > 0, scores_base, scores_base[:, ::-1])

    net, plain = searching({"custom_score_combine": to_the_last_place, "beam_size": 2}), searching({"beam_size": 2})
    sequences = net.sequences([2])
    assert_close(possible(net.forward(sequences)[0]), possible(plain.forward(sequences)[0]))


def test_the_score_of_a_decision():
    score = {"class": "eval", "from": "best", "eval": "self.sources[0].search_choices.beam_scores[:, 0]"}
    after = {"best": {"class": "decide", "from": "output"}, "score": score}
    score["out_type"] = {"shape": (), "dtype": "float32"}
    net = searching(after=after, layer="score")
    sequences = net.sequences([2, 1])
    assert_close(net.forward(sequences), [beam[0][0] for beam in searching().forward(sequences)])


@pytest.mark.parametrize("error", [0, 1])
def test_checks_on_a_choice(error):
    def checks(layer):
        choices = layer.search_choices
        labels = tf.reshape(layer.output.placeholder, [-1, choices.beam_size])
        prob = SelectSearchSourcesLayer.select_if_needed(layer.sources[0], choices).output.placeholder
        own = tf.log(tf.gather(tf.reshape(prob, [-1, choices.beam_size, 3]), labels, batch_dims=2))
        before = tf.gather(layer.search_scores_base[:, :, 0], choices.src_beams, batch_dims=1)
        ended = tf.reshape(layer.network.get_rec_step_info().get_end_flag(choices), tf.shape(labels))
        return [tf.Assert(tf.reduce_all(ended | (abs(before + own + error - choices.beam_scores) < 1e-4)), ["sums"])]

    net = searching({"control_dependencies_on_output": checks, "beam_size": 2}, eager=False)
    sequences = net.sequences([3, 1])
    if error:
        with pytest.raises(UserError, match=r"(?s)layer 'output/output'.*sums"):
            net.forward(sequences)
    else:
        assert_close(net.forward(sequences), searching({"beam_size": 2}).forward(sequences))


def test_a_choice_that_takes_its_target_adds_to_the_scores_of_a_search():
    unit = {
        "other": {"class": "softmax", "from": "data:source", "n_out": 4},
        "forced": {"class": "choice", "from": "other", "target": "classes", "beam_size": 1, "search": False},
    }
    unit["forced"]["is_output_layer"] = True
    net, plain = searching({"beam_size": 2}, unit), searching({"beam_size": 2})
    sequences, (weights, bias) = net.sequences([3, 1]), (net.values[f"output/rec/other/{key}"] for key in "Wb")
    for x, got, without in zip(sequences, net.forward(sequences), plain.forward(sequences), strict=True):
        added = np.log(softmax(x["data"] @ weights + bias)[range(len(x["data"])), x["classes"]]).sum()
        assert_close(possible(got), {key: score + added for key, score in possible(without).items()})
