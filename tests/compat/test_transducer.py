"""The full-sum transducer loss, and the units that need whole sequences for it."""

import numpy as np
import pytest
import tensorflow as tf
from harness import Net, assert_close, assert_independent_of_batch, linear, softmax
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.compat.data import DataView
from returnn_tf.compat.transducer import get_rnnt_linear_aligned_output, rnnt_loss


def by_recursion(logits, labels, blank):
    def rest(t, u):
        if t == len(logits):
            return float(u == len(labels))
        p = softmax(logits[t, u].astype("float64"))
        return p[blank] * rest(t + 1, u) + (p[labels[u]] * rest(t, u + 1) if u < len(labels) else 0)

    return -np.log(rest(0, 0)) if len(logits) else 0.0


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=1, max_size=3), st.sampled_from([0, 3]))
def test_the_loss_and_its_gradient(sizes, blank):
    rng, (frames, counts) = np.random.default_rng(0), np.array(sizes, "int32").T
    logits, direction = rng.normal(size=(2, len(sizes), frames.max(), counts.max() + 1, 4))
    labels = rng.integers(1, 3, (len(sizes), counts.max()))

    def wanted(x):
        return np.array([by_recursion(x[b, :t], labels[b, :u], blank) for b, (t, u) in enumerate(sizes)])

    with tf.GradientTape() as tape:
        tape.watch(given_logits := tf.constant(logits))
        loss = rnnt_loss(given_logits, labels, frames, counts, blank)
    assert_close(loss.numpy(), wanted(logits))
    slope = (wanted(logits + 1e-5 * direction) - wanted(logits - 1e-5 * direction)).sum() / 2e-5
    assert_close((tape.gradient(loss, given_logits).numpy() * direction).sum(), slope)


@pytest.mark.parametrize(("label", "blank"), [(4, 0), (-1, 0), (1, 4)])
def test_a_label_that_is_no_class(label, blank):
    with pytest.raises(tf.errors.InvalidArgumentError, match="a label of no class"):
        rnnt_loss(tf.zeros([1, 3, 2, 4]), [[label]], tf.constant([3]), tf.constant([1]), blank)


def test_linear_alignments_are_those_of_returnn():
    inputs, targets, counts = tf.constant([7, 2, 3]), tf.constant([[1, 2, 3, 4]] * 3), tf.constant([3, 4, 0])
    rows = {
        False: ["9919929399", "1923940000", "9990000000"],
        True: ["9192939", "1200000", "9990000"],
    }
    for consume, wanted in rows.items():
        got, lengths = get_rnnt_linear_aligned_output(inputs, targets, counts, 9, targets_consume_time=consume)
        assert ["".join(map(str, row)) for row in got.numpy()] == wanted
        assert lengths.numpy().tolist() == [len(row.rstrip("0")) for row in wanted]


def full_sum(source, **_):
    scores, labels, frames = (source(i, as_data=True, auto_convert=False) for i in range(3))
    lengths = frames.get_sequence_lengths(), labels.get_sequence_lengths()
    return rnnt_loss(scores.get_placeholder_as_batch_major(), labels.placeholder, *lengths, blank_label=4)


def for_each_sequence(code, sources):
    return {"class": "eval", "from": sources, "eval": code, "loss": "as_is", "out_type": lambda **_: DataView(shape=())}


def test_a_unit_with_a_full_sum_loss():
    unit = {
        "history": {
            "class": "masked_computation",
            "from": "prev:output",
            "mask": "prev:emits",
            "masked_from": "base:started",
            "unit": linear("data", 2),
        },
        "frame": {"class": "gather_nd", "from": "base:data", "position": ":i"},
        "joint": linear(["frame", "history"], 5),
        "cost": for_each_sequence(full_sum, ["joint", "base:data:classes", "base:data"]),
        "output": {"class": "choice", "from": "joint", "target": "classes", "beam_size": 2, "input_type": "logits"},
        "emits": {"class": "compare", "from": "output", "kind": "less", "value": 4},
    }
    started = {"class": "prefix_in_time", "from": "data:classes", "prefix": 0}
    net = Net({"started": started, "output": {"class": "rec", "from": "data", "unit": unit}}, layer="output/cost")
    p = {name.removeprefix("output/rec/"): value for name, value in net.values.items()}
    sequences, wanted = net.sequences([3, 1, 2], classes=[2, 3, 0]), []
    for x in sequences:
        history = (p["history/W"][[0, *x["classes"]]] + p["history/b"]) @ p["joint/W"][6:]
        wanted.append(by_recursion((x["data"] @ p["joint/W"][:6])[:, None] + history + p["joint/b"], x["classes"], 4))
    assert_close(net.forward(sequences), wanted)
    assert_independent_of_batch(net, sequences)


@pytest.mark.parametrize("before", ["prev:output", "prev:frame"])
def test_code_on_whole_sequences_with_and_without_a_cycle(before):
    def total(source, **_):
        return tf.reduce_sum(source(0, as_data=True, auto_convert=False).get_placeholder_as_time_major(), [0, 2])

    unit = {
        "frame": {"class": "copy", "from": "data:source", "initial_output": 1},
        "output": linear(["frame", before], 6, "tanh"),
    }
    loop = {"class": "rec", "from": "data", "unit": unit}
    plain = Net({"output": loop}, eager=True)
    loop = loop | {"unit": unit | {"total": for_each_sequence(total, "output")}}
    net = Net({"output": loop}, layer="output/total", eager=True)
    sequences = net.sequences([3, 1])
    assert_close(net.forward(sequences), [frames.sum() for frames in plain.forward(sequences)])
