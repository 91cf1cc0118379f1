"""What holds for every network: the batch, the passes, the kernels and the order of keys change no result."""

import pytest
import tensorflow as tf
from harness import Net, assert_close, assert_independent_of_batch
from hypothesis import Phase, given, reject, settings
from hypothesis import strategies as st
from layer_table import STREAMS
from random_networks import chain, loop, search, shuffled

SEEDS = st.randoms(use_true_random=True)


def check(random, make):
    network = make(random)
    fast = Net(network, STREAMS, eager=True)
    plain = Net(shuffled(random, network), STREAMS, eager=True, native=False, optimize_move_layers_out=False)
    lengths, labels = random.sample([0, 1, 2, 5], 3), random.choices([0, 1, 3], k=3)
    sequences = fast.sequences(lengths, labels=labels)
    try:
        outputs = fast.forward(sequences)
    except tf.errors.InvalidArgumentError as error:
        if "must have the same length" in error.message:  # one block changed the lengths that another compares
            reject()
        raise
    assert_close(plain.forward(sequences), outputs, 1e-4)
    data = fast.output.built.value.data
    has_gradients = data.dtype == "float32" and data.batch is not None and not fast.output.has_beam
    assert_independent_of_batch(fast, sequences, gradients=has_gradients)
    if has_gradients:
        assert_close(plain.gradients(sequences), fast.gradients(sequences), 1e-4)


@pytest.mark.parametrize("make", [chain, loop, search])
@settings(max_examples=4, phases=[Phase.generate])
@given(SEEDS)
def test_a_few(make, random):
    check(random, make)


@pytest.mark.slow
@pytest.mark.parametrize("make", [chain, loop, search])
@settings(max_examples=20, phases=[Phase.generate])
@given(SEEDS)
def test_more(make, random):
    check(random, make)
