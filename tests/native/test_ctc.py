import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from native.references import assert_close, assert_finite_differences, differentiate, normal, quick, with_unknown_sizes

from returnn_tf.native.ctc import ctc_align, ctc_loss

pytestmark = pytest.mark.parametrize("native", [True, False])
CLASSES, BLANK = 3, 1

sequences = st.lists(st.tuples(st.integers(0, 5), st.lists(st.sampled_from([0, 2]), max_size=3)), max_size=4)
EDGES = [(0, []), (0, [2]), (3, []), (2, [0, 0]), (3, [0, 0]), (5, [2, 0, 2]), (1, [0, 2])]


def make_batch(rows):
    """Pads the scores with NaN, and the labels with one that does not exist."""
    frames, counts = np.int32([length for length, _ in rows]), np.int32([len(target) for _, target in rows])
    log_probs = normal(np.random.default_rng(len(rows)), len(rows), frames.max(initial=0), CLASSES, scale=2)
    labels = np.full((len(rows), counts.max(initial=0)), 99, np.int32)
    for b, (length, target) in enumerate(rows):
        log_probs[b, length:], labels[b, : len(target)] = np.nan, target
    return log_probs, frames, labels, counts


def all_paths(log_probs, length, target, label_loop):
    """Every path that spells the target, with its score."""
    for path in itertools.product(range(CLASSES), repeat=length):
        merged = [label for label, _ in itertools.groupby(path)] if label_loop else path
        if [label for label in merged if label != BLANK] == target:
            yield list(path), sum(float(log_probs[t, label]) for t, label in enumerate(path))


@pytest.mark.parametrize("label_loop", [True, False])
def test_loss_and_alignment_match_brute_force(native, label_loop):
    def both(*batch):
        options = {"blank": BLANK, "label_loop": label_loop, "native": native}
        return ctc_loss(*batch, **options), ctc_align(*batch, **options)

    function = with_unknown_sizes(both, *make_batch(EDGES))

    @quick
    @given(sequences)
    @example(EDGES)
    def check(rows):
        batch = make_batch(rows)
        (loss, occupancy, alignable), (path, score, has_path) = function(*batch)
        assert occupancy.shape == batch[0].shape
        for b, (length, target) in enumerate(rows):
            paths = list(all_paths(batch[0][b], length, target, label_loop))
            total = np.logaddexp.reduce([score for _, score in paths]) if paths else 0
            shares = np.zeros(occupancy.shape[1:])
            for one, one_score in paths:
                shares[range(length), one] += np.exp(one_score - total)
            best, best_score = max(paths, key=lambda pair: pair[1], default=([], 0))
            assert bool(alignable[b]) == bool(has_path[b]) == bool(paths)
            assert_close([loss[b], score[b]], [-total, best_score])
            assert_close(occupancy[b], shares)
            assert path[b].numpy().tolist() == best + [0] * (len(shares) - len(best))

    check()


@pytest.mark.parametrize("traced", [False, True])
def test_gradient_matches_finite_differences(native, traced):
    log_probs, *targets = make_batch(EDGES)
    weights = normal(np.random.default_rng(0), len(EDGES))

    def loss_plus_constants(scores):
        loss, occupancy, _ = ctc_loss(scores, *targets, blank=BLANK, label_loop=True, native=native)
        _, score, _ = ctc_align(scores, *targets, blank=BLANK, label_loop=True, native=native)
        return loss + tf.reduce_sum(occupancy**2) + score

    def brute_force(scores):
        paths = [[score for _, score in all_paths(scores[b], *row, True)] for b, row in enumerate(EDGES)]
        return -weights @ [np.logaddexp.reduce(scores) if scores else 0 for scores in paths]

    function = tf.function(loss_plus_constants, autograph=False) if traced else loss_plus_constants
    assert_finite_differences(brute_force, [log_probs], differentiate(function, [log_probs], weights)[1])


def test_long_sequences_match_tensorflow(native):
    rng = np.random.default_rng(0)
    logits, labels = normal(rng, 4, 600, 9, scale=20), rng.integers(0, 8, (4, 70), np.int32)
    frames, counts = np.int32([600, 300, 599, 150]), np.int32([70, 1, 33, 70])
    function = tf.function(lambda *batch: ctc_loss(*batch, blank=8, label_loop=True, native=native), autograph=False)
    loss, occupancy, _ = function(tf.nn.log_softmax(logits), frames, labels, counts)
    sparse = tf.RaggedTensor.from_tensor(labels, counts).to_sparse()
    assert_close(loss, tf.compat.v1.nn.ctc_loss(sparse, np.float64(logits), frames, time_major=False))
    assert_close(tf.reduce_sum(occupancy, axis=2), tf.sequence_mask(frames, dtype=tf.float32), tolerance=1e-4)


@pytest.mark.parametrize("function", [ctc_loss, ctc_align])
def test_forbidden_classes_can_leave_no_path(native, function):
    log_probs = np.float32([[[0, -np.inf, -np.inf]] * 2] * 2)
    *results, alignable = function(log_probs, [2, 2], [[0], [2]], [1, 1], blank=1, label_loop=True, native=native)
    assert alignable.numpy().tolist() == [True, False]
    assert all(np.isfinite(result).all() and not np.any(result[1]) for result in results)


def test_nan_in_a_real_frame_shows_in_that_loss_alone(native):
    log_probs, *targets = make_batch([(3, [0]), (3, [0])])
    log_probs[0, 1] = np.nan
    loss, _, _ = ctc_loss(log_probs, *targets, blank=BLANK, label_loop=True, native=native)
    assert np.isnan(loss).tolist() == [True, False]


def test_of_equal_paths_the_one_that_advances_first_wins(native):
    path, _, _ = ctc_align(np.zeros((1, 4, 3), np.float32), [4], [[0, 2]], [2], blank=1, label_loop=True, native=native)
    assert path.numpy().tolist() == [[0, 2, 1, 1]]


@pytest.mark.parametrize("function", [ctc_loss, ctc_align])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": [[3]]}, "each label must be one of the"),
        ({"labels": [[-1]]}, "each label must be one of the"),
        ({"labels": [[BLANK]]}, "not the blank"),
        ({"blank": 3}, "blank must be one of the"),
        ({"blank": -1}, "blank must be one of the"),
        ({"frames": [3]}, "frames must lie between"),
        ({"label_counts": [-1]}, "label_counts must lie between"),
    ],
)
def test_bad_input(native, function, change, message):
    good = {"log_probs": tf.zeros([1, 2, 3]), "frames": [2], "labels": [[0]], "label_counts": [1], "blank": BLANK}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        function(**good | change, label_loop=True, native=native)
