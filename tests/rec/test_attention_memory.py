"""Self-attention that keeps its keys and values from one batch for the next."""

import numpy as np
import pytest
from harness import Net, assert_close, compiled

from returnn_tf.errors import UserError

ATTENTION = {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 6, "attention_left_only": True}
KEEP = {"initial_state": "keep_over_epoch"}


def alone(**options):
    return {"output": {**ATTENTION, "from": "data", **options}}


def in_loop(**options):
    return {"output": {"class": "rec", "from": "data", "unit": alone(**options)}}


def frames(*batches, row):
    return {"data": np.concatenate([batch[row]["data"] for batch in batches]), "classes": np.zeros(1, np.int32)}


@pytest.mark.parametrize(("layers", "only_last"), [(alone, False), (in_loop, False), (alone, True)])
def test_a_row_sees_its_earlier_batches_without_their_padding(layers, only_last):
    net, whole = Net(layers(**KEEP, restrict_state_to_last_seq=only_last)), Net(layers(), eager=True)
    batches = [net.sequences(lengths, seed) for seed, lengths in enumerate([[3, 1], [0, 2], [2, 3, 1]])]
    results = net.output.results | {("kept", name): x for name, x in net.network.kept.items()}
    for number, batch in enumerate(batches):
        found = net.run("forward", lambda: results, batch)
        for row, sequence in enumerate(batch):
            seen = [each for each in batches[max(number - 1, 0) if only_last else 0 : number + 1] if row < len(each)]
            (wanted,) = whole.forward([frames(*seen, row=row)])
            assert_close(net.output.sequence(found, row), wanted[len(wanted) - len(sequence["data"]) :])


def test_with_no_state_yet_the_gradients_are_those_of_plain_attention():
    net, plain = Net(in_loop(**KEEP)), Net(in_loop(), eager=True)
    sequences = net.sequences([3, 0, 1])
    assert_close(net.gradients(sequences), plain.gradients(sequences))


def test_relative_positions_are_refused():
    shift = {"class": "relative_positional_encoding", "from": "data", "n_out": 2}
    with pytest.raises(UserError, match="neither with key_shift"):
        compiled({"shift": shift, **alone(**KEEP, key_shift="shift")})
