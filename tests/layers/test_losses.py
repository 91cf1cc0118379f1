"""What the table of layers does not show: gradients that are not those of the score, decoding, and mistakes."""

import functools
import itertools
import logging

import numpy as np
import pytest
from harness import Net, assert_close, compiled, linear
from hypothesis import given, settings
from hypothesis import strategies as st
from loss_references import bleu, ctc_paths, levenshtein, log_softmax

from returnn_tf.cluster.workers import Workers
from returnn_tf.engine.effects import Effects
from returnn_tf.errors import UserError
from returnn_tf.log import log
from returnn_tf.network import Mode
from returnn_tf.tensor import BATCH, Dim

STREAMS = {"data": {"dim": 3}, "classes": {"dim": 2, "sparse": True}}
TRAIN, DEV = Mode(train=True, score=True), Mode(score=True)


def ctc(**options):
    return {"class": "softmax", "from": "data", "loss": "ctc", "loss_opts": options}


def labelled(net, *pairs):
    """Sequences from (frames, labels)."""
    sequences = net.sequences([frames for frames, _ in pairs])
    return [{**s, "classes": np.array(labels, np.int32)} for s, (_, labels) in zip(sequences, pairs, strict=True)]


@pytest.mark.parametrize("native", [True, False])
def test_the_ctc_gradient_is_that_of_the_score(native):
    net = Net({"output": ctc()}, STREAMS, mode=TRAIN, native=native)
    sequences = labelled(net, (6, [0, 0, 1]), (3, [1]))
    found = net.gradients(sequences)["output/W"][1, 2]
    assert found == pytest.approx(net.numeric_gradient(sequences, "output/W", (1, 2)), abs=2e-3)


def test_a_target_with_no_alignment_gives_no_gradient_and_is_logged(caplog, monkeypatch):
    net = Net({"output": ctc()}, STREAMS, mode=TRAIN)
    sequences = labelled(net, (4, [0, 1]), (2, [1, 1]), (0, [0]))
    assert_close(net.gradients(sequences), net.gradients(sequences[:1]))

    effects = Effects(net.network)
    monkeypatch.setattr(log, "propagate", True)
    with caplog.at_level(logging.WARNING, log.name), effects.receiving(Workers()) as deliver:
        deliver(["fits", "crowded", "empty"], net.run("effects", lambda: effects.results, sequences))
    assert "2 of the targets cannot be aligned" in caplog.text and "crowded" in caplog.text


@pytest.mark.parametrize(("normalizes", "through_softmax"), [(False, False), (False, True), (True, False)])
def test_ctc_on_scores_that_do_not_sum_to_one(normalizes, through_softmax):
    options = {"logits_normalize": normalizes, "grad_wrt_softmax_in": through_softmax}
    layer = linear("data", 3, loss="ctc", loss_opts={"output_in_log_space": True, "ctc_opts": options})
    net = Net({"output": layer}, STREAMS, mode=TRAIN, eager=True)
    sequences, score, gradient = labelled(net, (4, [0, 1]), (2, [1])), 0, 0
    for sequence in sequences:
        logits = sequence["data"] @ net.values["output/W"] + net.values["output/b"]
        paths = ctc_paths(log_softmax(logits) if normalizes else logits, sequence["classes"])
        total = np.logaddexp.reduce([x for x, _ in paths])
        shares = sum(np.exp(x - total) * np.eye(3)[list(path)] for x, path in paths)
        score, gradient = score - total, gradient + (np.exp(logits) * through_softmax - shares).sum(axis=0)
    found = net.gradients(sequences)
    assert_close([found[None], found["output/b"]], [score, gradient], 1e-4)


def test_forward_needs_no_ctc_targets():
    assert compiled({"output": ctc()}, STREAMS).taps == []


def test_ctc_adds_up_branches_with_one_target():
    branches = Dim.unique("branches", 2)
    streams = {**STREAMS, "data": {"dims": [BATCH, Dim.unique("time"), branches, Dim.unique("f", 3, "feature")]}}
    both, one = (Net({"output": ctc()}, extern_data, mode=DEV, eager=True) for extern_data in (streams, STREAMS))
    sequences = labelled(both, (5, [0, 1]), (3, [1]))
    apart = [one.scores([{**s, "data": s["data"][:, branch]} for s in sequences]) for branch in range(2)]
    for key in [("score", "output"), ("error", "output")]:
        assert_close(both.scores(sequences)[key], apart[0][key] + apart[1][key])


def test_the_ctc_error_is_greedy_in_training_and_searched_on_dev():
    # Blanks win both frames, with 0.36. The three paths that spell the label 0 have more together.
    layer = {"class": "copy", "from": "data", "loss": "ctc"}
    sequences = [{"data": np.array([[0.39, 0.01, 0.6]] * 2, np.float32), "classes": np.array([0], np.int32)}]
    errors = [
        Net({"output": layer}, STREAMS, mode=mode, eager=True).scores(sequences)["error", "output"]
        for mode in (TRAIN, DEV)
    ]
    assert errors == [1, 0]


def test_via_layer_with_fast_bw_trains_as_ctc_does():
    align = {"class": "fast_bw", "from": "output", "input_type": "prob", "align_target": "ctc"}
    options = {"align_layer": "align", "loss_wrt_to_act_in": "softmax"}
    network = {
        "output": {"class": "softmax", "from": "data", "n_out": 3},
        "align": align,
        "full_sum": {"class": "copy", "from": "output", "loss": "via_layer", "loss_opts": options},
    }
    nets = [Net(layers, STREAMS, mode=TRAIN) for layers in (network, {"output": ctc()})]
    sequences = labelled(nets[0], (5, [0, 1]), (2, [1, 1]), (3, []))
    assert_close(*(net.gradients(sequences) for net in nets))


def test_via_layer_passes_an_error_signal_on():
    layer = linear("data", 3, loss="via_layer", loss_opts={"error_signal_layer": "data"})
    net = Net({"output": layer}, STREAMS, mode=TRAIN)
    sequences = net.sequences([3, 2])
    assert_close(net.gradients(sequences)["output/b"], sum(s["data"].sum(axis=0) for s in sequences))


def test_fake_upper_bound_leaves_the_gradient():
    layers = [{"class": "softmax", "loss": "ce", "loss_opts": {"fake_upper_bound": bound}} for bound in (0.01, None)]
    nets = [Net({"output": layer}, STREAMS, mode=TRAIN) for layer in layers]
    capped, plain = (net.gradients(nets[0].sequences([4])) for net in nets)
    assert capped.pop(None) == pytest.approx(0.04) and plain.pop(None) > 1
    assert_close(capped, plain)


@pytest.mark.parametrize("sampler", ["uniform", "log_uniform"])
def test_a_large_sample_comes_near_the_full_softmax_in_a_loop(sampler):
    streams = {"data": {"dim": 3}, "classes": {"dim": 2000, "sparse": True}}
    scores = []
    for options in ({"num_sampled": 1000, "sampler": sampler}, {"use_full_softmax": True}):
        unit = {"output": {"class": "softmax", "target": "classes", "loss": "sampling_loss", "loss_opts": options}}
        net = Net({"output": {"class": "rec", "from": "data", "unit": unit}}, streams, mode=TRAIN, eager=True)
        (sequence,) = net.sequences([50])
        scores.append(net.scores([sequence])["score", "output/output"] / 50)
    # As in TensorFlow's sampled softmax, the label's logit is raised too, by -log of its chance to be drawn.
    rates = np.ones(2000) if sampler == "uniform" else np.log1p(1 / np.arange(1, 2001))
    chances = min((-np.expm1(-rates * time) for time in np.geomspace(0.1, 1e4, 500)), key=lambda q: abs(q.sum() - 1000))
    assert scores[0] == pytest.approx(scores[1] + np.log(chances[sequence["classes"]]).mean(), abs=0.15)


def test_nce_with_every_class_in_the_sample():
    options = {"num_sampled": 1, "nce_loss": True, "nce_log_norm_term": 0.5}
    layer = {"class": "softmax", "loss": "sampling_loss", "loss_opts": options}
    net = Net({"output": layer}, {**STREAMS, "classes": {"dim": 1, "sparse": True}}, mode=TRAIN)
    (sequence,) = net.sequences([1])
    logit = (sequence["data"] @ net.values["output/W"] + net.values["output/b"]).item() - 0.5
    # The one class is both the label and the noise. Its chance, below 1, raises its logit.
    raised = logit + np.linspace(0, 12, 20000)
    possible = np.logaddexp(0, raised) + np.logaddexp(0, -raised)
    assert abs(possible - net.scores([sequence])["score", "output"]).min() < 1e-3


@functools.cache
def measures():
    network = {name: {"class": "copy", "from": "data", "loss": name} for name in ("bleu", "edit_distance")}
    labels = {"dim": 3, "sparse": True}
    return Net(network, {"data": labels, "classes": labels}, layer="bleu", mode=DEV)


LABELS = st.lists(st.integers(0, 2), max_size=9)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(LABELS, LABELS), min_size=1, max_size=3))
def test_bleu_and_edit_distance_follow_their_definitions(pairs):
    sums = measures().scores([{"data": np.array(a, np.int32), "classes": np.array(b, np.int32)} for a, b in pairs])
    assert sums["error", "edit_distance"] == sum(itertools.starmap(levenshtein, pairs))
    assert sums["error", "bleu"] == pytest.approx(-sum(itertools.starmap(bleu, pairs)), abs=1e-5)


@functools.cache
def ctc_layer():
    return Net({"output": {"class": "ctc_loss", "logits": "data", "targets": "data:classes"}}, STREAMS)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 5), st.lists(st.integers(0, 1), max_size=4)), min_size=1, max_size=3))
def test_ctc_sums_over_all_paths(pairs):
    sequences = labelled(ctc_layer(), *pairs)
    for sequence, found in zip(sequences, ctc_layer().forward(sequences), strict=True):
        scores = [score for score, _ in ctc_paths(log_softmax(sequence["data"]), sequence["classes"])]
        assert found == pytest.approx(-np.logaddexp.reduce(scores) if scores else 0, abs=1e-4)


@pytest.mark.parametrize(
    ("layer", "words"),
    [
        ({**ctc(), "n_out": 2}, "a blank need 3 classes"),
        ({**ctc(), "target": "data"}, "must be labels"),
        (ctc(beam_width=0), "beam_width must be 1 or more"),
        (ctc(ctc_opts={"ctc_merge_repeat": True}), "Did you mean 'ctc_merge_repeated'"),
        ({"class": "softmax", "loss": "ce", "n_out": 5}, "size of its target"),
        ({"class": "softmax", "loss": "ce", "loss_opts": {"label_smoothing": 2}}, "from 0 to 1"),
        ({"class": "copy", "loss": "via_layer"}, "either align_layer or error_signal_layer"),
        ({"class": "copy", "loss": "sampling_loss"}, "of a softmax or linear layer"),
        ({"class": "softmax", "loss": "sampling_loss"}, "must be 1 to 2"),
        ({"class": "fast_bw", "align_target": "staircase"}, "takes 'ctc', 'sprint'"),
        ({"class": "ctc_loss", "logits": "data", "targets": "data:classes", "blank_index": 3}, "cannot be class 3"),
        ({"class": "loss", "from": "data:classes", "loss_": "edit_distance"}, "no score. Set use_error"),
        ({"class": "edit_distance", "a": "data", "b": "data:classes"}, "needs labels"),
    ],
)
def test_mistakes(layer, words):
    with pytest.raises(UserError, match=words):
        compiled({"output": layer}, STREAMS, mode=TRAIN)
