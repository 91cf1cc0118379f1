"""A choice among the frames of a sequence, as published latent-attention configs make it."""

import itertools

import numpy as np
import pytest
from harness import Net, assert_close, compiled, linear, softmax

from returnn_tf.network import Mode

STREAMS = {"data": {"dim": 3}, "frames": {"sparse": True}}
STEPS = 2
ENCODER = {
    "lstm_pool": {"class": "pool", "from": "data", "mode": "max", "pool_size": (2,), "padding": "same"},
    "energy": linear("lstm_pool", 1, with_bias=False),
    "flat": {"class": "squeeze", "from": "energy", "axis": "F"},
}


def pointer(loss=None, **choice):
    weights = {"class": "reinterpret_data", "from": "softmax", "set_axes": {"f": "stag:lstm"}, **(loss or {})}
    unit = {
        "softmax": {"class": "softmax_over_spatial", "from": "base:flat"},
        "weights": weights,
        "t": {"class": "choice", "from": "weights", "target": "frames", "length_normalization": False, **choice},
        "output": {"class": "copy", "from": "t"},
    }
    return {"class": "rec", "from": "data:frames", "unit": unit}


def log_weights(net, sequence):
    x = sequence["data"]
    pooled = np.array([x[start : start + 2].max(axis=0) for start in range(0, len(x), 2)])
    return np.log(softmax((pooled @ net.values["energy/W"])[:, 0]))


def sequences(lengths):
    rng = np.random.default_rng(0)
    return [{"data": rng.normal(size=(n, 3)).astype("float32"), "frames": np.zeros(STEPS, "int32")} for n in lengths]


@pytest.mark.parametrize("options", [{}, {"keep_beams": True}])
def test_search_picks_real_frames_whatever_the_batch(options):
    net = Net({**ENCODER, "output": pointer(beam_size=4, **options)}, STREAMS, mode=Mode(search=True), eager=True)
    batch = sequences([9, 1, 4])
    for sequence, found in zip(batch, net.forward(batch), strict=True):
        scores = log_weights(net, sequence)
        paths = [sum(path) for path in itertools.product(scores, repeat=STEPS)]
        if options:
            paths = [score + scores.max() for score in scores]
        possible = [(score, path) for score, path in found if score > -np.inf]
        assert_close([score for score, _ in possible], sorted(paths, reverse=True)[:4])
        assert_close([score for score, _ in possible], [scores[path].sum() for _, path in possible])
        assert [path.tolist() for _, path in found] == [path.tolist() for _, path in net.forward([sequence])[0]]


def test_a_loss_over_frames_and_an_alignment_that_training_searches():
    loss = {"loss": "ce", "target": "frames", "loss_opts": {"label_smoothing": 0.1}}
    network = {
        **ENCODER,
        "output": pointer(loss, beam_size=1),
        "extra.search:output": pointer(beam_size=3),
        "extra.search:best": {"class": "decide", "from": "extra.search:output/t", "loss": "search_score"},
    }
    net, batch = Net(network, STREAMS, mode=Mode(score=True), eager=True), sequences([9, 4])
    scores = [log_weights(net, sequence) for sequence in batch]
    smoothed = [np.r_[0.9, np.full(len(x) - 1, 0.1 / (len(x) - 1))] for x in scores]
    found = {layer.rpartition(":")[2]: x for (kind, layer), x in net.scores(batch).items() if kind == "score"}
    assert_close(found["best"], -STEPS * sum(x.max() for x in scores))
    assert_close(
        found["output/weights"], STEPS * sum(p @ (np.log(p) - x) for p, x in zip(smoothed, scores, strict=True))
    )


def test_stag_names_the_axes_that_a_pool_makes():
    network = {
        "image": {"class": "split_dims", "from": "data", "axis": "F", "dims": (-1, 1)},
        "small": {"class": "pool", "from": "image", "mode": "max", "pool_size": (1, 2)},
        "output": {"class": "merge_dims", "from": "small", "axes": ["stag:small:conv:s1", "F"]},
    }
    assert repr(compiled(network).layers["output"].value) == "[B, T, F(3)]"


def test_splitting_the_batch_makes_the_beam_an_axis():
    network = {
        **ENCODER,
        "search": pointer(beam_size=2),
        "scores": {"class": "choice_get_beam_scores", "from": "search"},
        "output": {"class": "split_dims", "from": "scores", "axis": "B", "dims": (-1, 2)},
    }
    net, batch = Net(network, STREAMS, mode=Mode(search=True), eager=True), sequences([9, 4])
    best = [np.sort(log_weights(net, sequence))[::-1] for sequence in batch]
    assert_close(net.forward(batch), [x[0] + x[:2] for x in best])
