"""A loop that is cut into functions of explicit state gives what the whole loop gives."""

import numpy as np
import pytest
from decoders import DECODERS, LABELLED, UNUSUAL_DECODERS, teacher_forced
from harness import assert_close, linear, padded

from returnn_tf.backend import Environment, lower
from returnn_tf.config import Config
from returnn_tf.errors import UserError
from returnn_tf.graph.passes import optimize
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.primitives.sources import Stream
from returnn_tf.graph.stepwise import POSITION, SEGMENTS
from returnn_tf.network.decoder import compile_decoder


def decoder_of(network, layer="output"):
    return compile_decoder(Config({"network": network, "extern_data": LABELLED}), layer)[1]


@pytest.mark.parametrize("name", DECODERS | UNUSUAL_DECODERS)
def test_steps_give_the_scores_of_the_whole_loop(name):
    net, sequences, wanted = teacher_forced(name)
    decoder = decoder_of((DECODERS | UNUSUAL_DECODERS)[name])
    data, lengths = padded([each["data"] for each in sequences], net.network.extern_data.streams["data"].data)
    segments = np.array([1, 0, 1], np.int32)
    known = {SEGMENTS: segments}

    def run(function):
        def feed(op):
            if isinstance(op, Stream):
                assert op.key == "data"
                return data if op.axis is None else lengths[op.axis]
            return (known if isinstance(op, Given) else net.values)[op.name]

        wires = dict(zip(function, optimize(list(function.values())), strict=True))
        return {key: np.asarray(x) for key, x in lower(wires, Environment(feed)).items()}

    known |= run(decoder.encoder)
    known |= run(decoder.start)
    for step in range(min(map(len, wanted))):
        labels = np.array([sequences[row]["classes"][step] for row in segments])
        known |= {POSITION: np.int32(step), "first": labels}
        assert_close(run(decoder.scores)["output"], np.array([wanted[row][step] for row in segments]))
        known |= run(decoder.after_scores)
        known["output"] = labels
        known |= run(decoder.after_labels)


def test_state_that_needs_the_label_is_told_from_the_other():
    decoder = decoder_of(DECODERS["attention"])
    assert set(decoder.after_labels) == {"state_delayed/embed/output", "end_flag", "dyn_seq_len"}
    assert {"state/state/extra/c", "state/context/output", "state/coverage/output"} <= set(decoder.after_scores)


def test_a_layer_without_a_choice_is_refused():
    with pytest.raises(UserError, match="'output' must be a rec layer with a choice"):
        decoder_of({"output": linear("data", 3)})
