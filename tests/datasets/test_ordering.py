import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.datasets.corpora import counting, dataset, quick, refusal, saved

LENGTHS = [5, 3, 7, 3, 6]
ORDERINGS = [
    *("default", "reverse", "sorted", "sorted_reverse", "default_every_n:3", "random", "random:2"),
    *("laplace", "laplace:7", "laplace:.3:2", "sort_bin_shuffle:.2", "sort_bin_shuffle_x2:3"),
]


def order(epoch=1, lengths=LENGTHS, **options):
    return dataset(counting(lengths), **options).order(epoch).tolist()


@pytest.mark.parametrize(
    ("ordering", "epochs"),
    [
        ("default", ["01234"]),
        ("reverse", ["43210"]),
        ("sorted", ["13042"]),
        ("sorted_reverse", ["24013"]),
        ("default_every_n:2", ["02413"]),
        # As RETURNN orders these lengths.
        ("random:2", ["21403", "21403", "24130"]),
        ("laplace:2:2", ["12403", "12403", "42013"]),
        ("laplace:.2", ["12403", "42013", "34201"]),
        ("sort_bin_shuffle:2", ["13042", "04213", "04231"]),
    ],
)
def test_orders(ordering, epochs):
    assert ["".join(map(str, order(n + 1, seq_ordering=ordering))) for n in range(len(epochs))] == epochs


@quick
@given(st.lists(st.integers(0, 9), min_size=1, max_size=30), st.sampled_from(ORDERINGS), *[st.integers(1, 4)] * 3)
def test_sub_epochs_and_shards_hold_each_sequence_once(lengths, ordering, parts, ranks, full_epoch):
    data = dataset(counting(lengths), seq_ordering=ordering, partition_epoch=parts)
    epochs = range((full_epoch - 1) * parts + 1, full_epoch * parts + 1)
    seen = [index for epoch in epochs for rank in range(ranks) for index in data.order(epoch, (rank, ranks))]
    assert sorted(seen) == list(range(len(lengths)))


def test_laplace_rises_and_falls():
    lengths = np.random.RandomState(0).randint(1, 50, 60)
    bins = lengths[order(lengths=lengths, seq_ordering="laplace:.20")].reshape(3, 20)
    assert (np.diff(bins) * [[1], [-1], [1]] >= 0).all()


def test_seeds():
    def shuffled(epoch, **options):
        return order(epoch, [1] * 20, seq_ordering="random", **options)

    assert shuffled(1) != shuffled(2) == shuffled(1, random_seed_offset=1) == shuffled(7, fixed_random_seed=2)
    assert shuffled(1, fixed_random_seed=-(2**70)) == shuffled(2, fixed_random_seed=-(2**70)) != list(range(20))


def test_the_default_ordering_yields_to_the_option():
    assert order(default_ordering="reverse") == [4, 3, 2, 1, 0]
    assert order(default_ordering="reverse", seq_ordering="default") == [0, 1, 2, 3, 4]


def test_partition_then_repeat_then_filter(tmp_path):
    assert [order(epoch, partition_epoch=3) for epoch in (1, 2, 3, 4)] == [[0, 1], [2, 3], [4], [0, 1]]
    listed = saved(tmp_path / "tags", "seq-4\nseq-2\nseq-0\n")
    assert order(partition_epoch=2, repeat_epoch=2, seq_list_filter_file=listed) == [0, 2, 0, 2]


def test_lengths_from_a_file(tmp_path):
    lengths = saved(tmp_path / "lengths", repr({f"seq-{n}": -n % 5 for n in range(5)}))
    assert order(seq_ordering="sorted", seq_order_seq_lens_file=lengths) == [0, 4, 3, 2, 1]
    assert "no length for the tag 'seq-5'" in refusal(
        counting([1] * 6), seq_ordering="sorted", seq_order_seq_lens_file=lengths
    )


@pytest.mark.parametrize(("limit", "count"), [(0.5, 1), (2, 3), (2.4, 4), (2.9, 5), (99, 10)])
def test_epoch_wise_filter_keeps_the_shortest(limit, count):
    options = {"lengths": range(10, 0, -1), "epoch_wise_filter": {(2, 3): {"max_mean_len": limit}}}
    assert order(2, **options) == list(range(10 - count, 10))
    assert len(order(1, **options)) == len(order(4, **options)) == 10


def test_a_filter_that_selects_nothing_is_refused(tmp_path):
    assert "such as 'seq-0'" in refusal(counting([1]), seq_list_filter_file=saved(tmp_path / "tags", "other"))
