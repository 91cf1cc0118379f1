"""Beam search against enumeration, and against itself in other batches."""

import itertools

import numpy as np
import pytest
from harness import Net, assert_close, assert_independent_of_batch, linear, softmax
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_tf.errors import UserError
from returnn_tf.network import Mode

LABELS = 3
STREAMS = {"data": {"dim": 4}, "classes": {"dim": LABELS, "sparse": True}, "prefix": {"dim": LABELS, "sparse": True}}


def choice(beam_size, **options):
    return {"class": "choice", "from": "prob", "target": "classes", "beam_size": beam_size, **options}


def model(output, layers=(), **options):
    """A decoder whose state is a plain recurrence, so that NumPy can follow it."""
    unit = {
        "embed": linear("prev:output", 2),
        "state": linear(["embed", "prev:state"], 4, "tanh", initial_output="base:summary"),
        "prob": {"class": "softmax", "from": "state", "n_out": LABELS},
        "output": output,
        "end": {"class": "compare", "from": "output", "value": 0},
        **dict(layers),
    }
    return {
        "summary": {"class": "reduce", "from": "data", "mode": "sum", "axis": "T"},
        "output": {"class": "rec", "from": [], "unit": unit, "max_seq_len": "max_len_from('base:data')", **options},
    }


def searching(network, **options):
    return Net(network, STREAMS, **{"mode": Mode(search=True), "eager": True, **options})


def log_probability(net, sequence, labels):
    p = {name.removeprefix("output/rec/"): value for name, value in net.values.items()}
    state, total = sequence["data"].sum(0), 0
    for before, label in zip((0, *labels), labels, strict=False):
        state = np.tanh(np.concatenate([p["embed/W"][before] + p["embed/b"], state]) @ p["state/W"] + p["state/b"])
        total += np.log(softmax(state @ p["prob/W"] + p["prob/b"])[label])
    return total


def enumerated(net, sequence):
    """All label sequences that end with 0 or reach the cap, best first."""
    cap = len(sequence["data"])
    paths = [(*words, 0)[:cap] for n in range(cap + 1) for words in itertools.product(range(1, LABELS), repeat=n)]
    return sorted(((log_probability(net, sequence, path), list(path)) for path in paths), reverse=True)


def possible(hypotheses):
    return [(score, labels.tolist()) for score, labels in hypotheses if score > -np.inf]


@pytest.mark.parametrize("eager", [True, False])
def test_a_wide_beam_finds_every_sequence_with_its_probability(eager):
    net = searching(model(choice(16, length_normalization=False), include_eos=True), eager=eager)
    sequences = net.sequences([3, 1, 0, 2])
    assert_close([possible(best) for best in net.forward(sequences)], [enumerated(net, s) for s in sequences])


def test_a_prefix_is_forced_and_paid_for():
    output = choice(8, length_normalization=False, prefix="base:data:prefix")
    net = searching(model(output, include_eos=True))
    sequences = net.sequences([3, 3, 2])
    prefixes = [[2, 1], [], [1]]
    for sequence, prefix in zip(sequences, prefixes, strict=True):
        sequence["prefix"] = np.array(prefix, "int32")
    found = [possible(best) for best in net.forward(sequences)]
    for i in (0, 2):
        assert_close(
            found[i], [hyp for hyp in enumerated(net, sequences[i]) if hyp[1][: len(prefixes[i])] == prefixes[i]]
        )
    assert len({labels[0] for _, labels in found[1]}) > 1


def test_the_beam_finds_the_path_that_greedy_misses():
    # After the start, "a" (1) has 0.6 and "b" (2) 0.4. After "a" both have 0.5, and after "b" only "a" can follow.
    bigrams = np.log([[1e-9, 0.6, 0.4], [1e-9, 0.5, 0.5], [1e-9, 1, 1e-9]])

    def best(beam_size):
        layers = {"prob": {"class": "softmax", "from": "prev:output", "n_out": LABELS, "with_bias": False}}
        net = searching(model(choice(beam_size), layers, max_seq_len=2), values={"output/rec/prob/W": bigrams})
        return net.forward(net.sequences([1]))[0][0][1].tolist()

    assert best(1)[0] == 1
    assert best(2) == [2, 1]


ATTENDING = {
    "past": {
        "class": "self_attention",
        "from": "embed",
        "num_heads": 1,
        "total_key_dim": 2,
        "n_out": 2,
        "attention_left_only": True,
    },
    "state": {
        "class": "rec",
        "unit": "lstm",
        "from": ["past", "prev:context"],
        "n_out": 4,
        "initial_state": "base:summary",
    },
    "context": {"class": "dot_attention", "from": "state", "base": "base:data", "base_ctx": "base:data"},
    "prob": {"class": "softmax", "from": ["state", "context"], "n_out": LABELS},
}


@settings(max_examples=8)
@given(
    st.lists(st.integers(0, 6), min_size=2, max_size=3),
    st.integers(1, 5),
    st.booleans(),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_n_best_list_is_the_same_alone_and_in_any_batch(lengths, beam_size, normalize, include_eos, seed):
    net = searching(model(choice(beam_size, length_normalization=normalize), ATTENDING, include_eos=include_eos))
    sequences = net.sequences(lengths, seed)
    assert_close(list(map(possible, net.forward(sequences))), [possible(net.forward([s])[0]) for s in sequences])


def test_an_initial_state_from_outside_follows_the_beam():
    """The score of each hypothesis is what training, which has no beam, gives its labels."""
    layers = {**ATTENDING, "prob": {**ATTENDING["prob"], "target": "classes", "loss": "ce"}}
    network = model(choice(3, length_normalization=False), layers, include_eos=True, target="classes")
    net, forced = searching(network, eager=False), Net(network, STREAMS, eager=True)
    sequences = net.sequences([4, 2])
    for sequence, best in zip(sequences, net.forward(sequences), strict=True):
        for score, labels in best:
            assert_close(-forced.scores([{**sequence, "classes": labels}])["score", "output/prob"], score)


def test_an_end_that_depends_only_on_the_step():
    net = searching(model(choice(2), {"end": {"class": "compare", "from": ":i", "value": 2}}))
    assert [[len(labels) for _, labels in best] for best in net.forward(net.sequences([5, 1]))] == [[2, 2], [1, 1]]


def test_two_decide_layers_on_one_source():
    network = model(choice(4, length_normalization=False), include_eos=True)
    network |= {
        "by_score": {"class": "decide", "from": "output"},
        "by_mean": {"class": "decide", "from": "output", "length_normalization": True},
        "both": {"class": "concat", "from": [("by_score", "T"), ("by_mean", "T")]},
    }
    beams, both = searching(network), searching(network, layer="both")
    sequences = beams.sequences([4, 3, 5])
    for best, found in zip(map(possible, beams.forward(sequences)), both.forward(sequences), strict=True):
        assert found.tolist() == best[0][1] + max(best, key=lambda hyp: hyp[0] / len(hyp[1]))[1]


def test_attention_over_a_slice_that_can_be_empty():
    unit = {
        "start": {"class": "eval", "from": [":i", "base:length"], "eval": "tf.minimum(2 * source(0), source(1))"},
        "rest": {"class": "slice_nd", "from": "base:encoder", "start": "start", "size": None},
        "query": linear(["data:source", "prev:output"], 3),
        "output": {"class": "dot_attention", "from": "query", "base": "rest", "base_ctx": "rest", "n_out": 3},
    }
    outside = {"encoder": linear("data", 3), "length": {"class": "length", "from": "data"}}
    net = Net({**outside, "output": {"class": "rec", "from": "data", "unit": unit}})
    sequences = net.sequences([4, 1, 3])
    assert_independent_of_batch(net, sequences)
    assert net.forward(sequences)[0].any(axis=1).tolist() == [True, True, False, False]


def test_keep_beams_lets_every_hypothesis_go_on():
    net = searching(model(choice(3, keep_beams=True), {"end": {"class": "compare", "from": ":i", "value": 9}}))
    (best,) = net.forward(net.sequences([4]))
    assert sorted(labels[0] for _, labels in best) == [0, 1, 2]


def test_gumbel_noise_draws_from_the_distribution():
    net = searching(model(choice(1, random_sample_scale=1.0), max_seq_len=1, include_eos=True))
    (sequence,) = net.sequences([2])
    drawn = [best[0][1][0] for best in net.forward([sequence] * 2000)]
    expected = [np.exp(log_probability(net, sequence, [label])) for label in range(LABELS)]
    np.testing.assert_allclose(np.bincount(drawn, minlength=LABELS) / 2000, expected, atol=0.04)


@pytest.mark.parametrize(
    ("mode", "gold_share", "share_of_targets"),
    [(Mode(train=True), 0.0, 0), (Mode(train=True), 0.7, 0.7), (Mode(), 0.0, 1)],
)
def test_scheduled_sampling_mixes_targets_and_draws_in_training(mode, gold_share, share_of_targets):
    network = model(choice(1, scheduled_sampling={"gold_mixin_prob": gold_share}), target="classes")
    network["output"]["unit"]["prob"]["is_output_layer"] = True
    net = Net(network, STREAMS, mode=mode, eager=True, values={"output/rec/prob/b": [0, 50, 0]})
    sequences = [{**sequence, "classes": np.full(10, 2, "int32")} for sequence in net.sequences([2] * 200)]
    labels = np.array(net.forward(sequences))
    assert set(labels.flat) <= {1, 2}
    assert np.mean(labels == 2) == pytest.approx(share_of_targets, abs=0.04)


def test_self_attention_under_a_mask_sees_only_the_picked_steps():
    layers = {
        "placed": {"class": "positional_encoding", "from": "data", "add_to_input": True},
        "shift": {"class": "relative_positional_encoding", "from": "placed", "n_out": 2, "clipping": 2},
        "output": {**ATTENDING["past"], "from": "placed", "key_shift": "shift"},
    }
    unit = {"class": "subnetwork", "from": "data", "subnetwork": layers}
    picked = {"class": "masked_computation", "mask": "mask", "unit": unit, "name_scope": "/lm"}
    mask = {"class": "compare", "from": "data:classes", "kind": "greater", "value": 0}
    stepwise = {
        "output": {"class": "rec", "from": "data", "unit": {"mask": mask, "output": {**picked, "from": "data:source"}}}
    }
    whole = {
        "mask": mask,
        "lm": {**picked, "from": "data"},
        "output": {"class": "unmask", "from": "lm", "mask": "mask"},
    }
    nets = [Net(network, STREAMS, eager=True) for network in (stepwise, whole)]
    sequences = nets[0].sequences([7, 4, 0])
    assert_close(nets[0].forward(sequences), nets[1].forward(sequences))


def test_a_second_search_reads_a_beam_of_one_as_if_it_were_decided():
    def two_passes(between):
        first, second = model(choice(1)), model(choice(2), max_seq_len="max_len_from('base:between')")
        second["output"]["unit"]["state"] = linear(["embed", "base:context"], 4, "tanh")
        return searching(
            {
                "summary": first["summary"],
                "first": {**first["output"], "include_eos": True},
                "between": {"class": between, "from": "first/state"},
                "context": {"class": "reduce", "from": "between", "mode": "sum", "axis": "T"},
                "output": second["output"],
            }
        )

    undecided, decided = two_passes("copy"), two_passes("decide")
    sequences = decided.sequences([4, 2, 3])
    assert_close(undecided.forward(sequences), decided.forward(sequences))


def test_a_choice_among_no_classes_is_refused():
    network = model(choice(2, target=None), {"prob": {"class": "softmax", "from": "state", "n_out": 0}})
    with pytest.raises(UserError, match="no classes to choose from"):
        searching(network)
