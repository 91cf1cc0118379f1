"""CTC prefix beam search against the sum over all alignments."""

import itertools
from collections import defaultdict

import numpy as np
import pytest
from harness import Net, assert_close, softmax

LM = {"output": {"class": "softmax", "from": "data", "n_out": 2, "with_bias": False}}


def enumerated(logits, blank, bonus):
    totals = defaultdict(float)
    for path in itertools.product(range(3), repeat=len(logits)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] += softmax(logits)[np.arange(len(path)), list(path)].prod()
    return sorted(((np.log(total) + bonus(labels), list(labels)) for labels, total in totals.items()), reverse=True)


def search(beam_size, eager=True, **options):
    layer = {"class": "ctc_prefix_search", "from": "data", "input_type": "logits", "beam_size": beam_size, **options}
    net = Net({"output": layer}, {"data": {"dim": 3}}, eager=eager)
    return net, net.sequences([4, 0, 1, 3])


def possible(results):
    return [[(score, labels.tolist()) for score, labels in best if score > -np.inf] for best in results]


@pytest.mark.parametrize("blank", [0, 2])
def test_a_wide_beam_sums_all_alignments(blank):
    net, sequences = search(16, blank_index=blank, label_bonus=0.3)
    expected = [enumerated(s["data"], blank, lambda labels: 0.3 * len(labels)) for s in sequences]
    assert_close(possible(net.forward(sequences)), expected)


def test_a_language_model_scores_each_label_once():
    net, sequences = search(16, eager=False, lm=LM, lm_scale=0.7, lm_start_label=1)
    bigrams = np.log(softmax(net.values["output/rec/lm/output/W"]))

    def lm_score(labels):
        return 0.7 * sum(bigrams[pair] for pair in itertools.pairwise((1, *labels)))

    assert_close(possible(net.forward(sequences)), [enumerated(s["data"], 2, lm_score) for s in sequences])


def test_a_narrow_beam_holds_no_sequence_twice_and_is_the_same_in_a_batch():
    net, sequences = search(3)
    together = possible(net.forward(sequences))
    assert all(len({tuple(labels) for _, labels in best}) == len(best) for best in together)
    assert_close(together, [possible(net.forward([sequence]))[0] for sequence in sequences])
