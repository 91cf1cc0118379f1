"""A decoder as two functions, for a program that runs the search itself. Both give the scores of the next label.

`start` takes the streams. `step` takes a label and the state of each hypothesis.
"""

from __future__ import annotations

from collections.abc import Mapping

from returnn_tf.errors import UserError
from returnn_tf.export.portable.function import (
    NEXT,
    STATE,
    Function,
    function_of,
    given_names,
    identifier,
    require_distinct,
    with_state,
)
from returnn_tf.graph.node import Wire, apply
from returnn_tf.graph.primitives.arithmetic import Elementwise, Reduce
from returnn_tf.graph.primitives.layout import Broadcast
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.primitives.sources import Positions
from returnn_tf.graph.stepwise import POSITION, SEGMENTS, Decoder, composed
from returnn_tf.graph.value import constant
from returnn_tf.network import Network
from returnn_tf.tensor import BATCH, Data

LABEL, LOG_PROBS = "_label", "_log_probs"  # end the names of a choice's input and output
_NUMBERS = Data((BATCH,), "int32")


def decoder_functions(network: Network, decoder: Decoder, layer: str) -> dict[str, Function]:
    if both := given_names(decoder.scores.values()).intersection(decoder.choices):
        message = f"The scores of one choice depend on that of {min(both)!r} in the same step, so they are no one step."
        raise UserError(f"{message} Export the whole search, with --search.", place=network.traced[layer].place)
    rows = network.extern_data.batch.size.wire
    # The step's number and each hypothesis's sequence are state too, so that a caller reorders them with the rest.
    counters = {POSITION: apply(Broadcast((BATCH,)), constant(0).wire, rows), SEGMENTS: apply(Positions(BATCH), rows)}
    names = {key: STATE + _short(key) for key in decoder.start} | {
        POSITION: f"{STATE}step",
        SEGMENTS: f"{STATE}sequence",
    }
    encoded = {key: f"encoded_{number}" for number, key in enumerate(decoder.encoder)}
    require_distinct(list(names.values()))

    def scored(known: Mapping[str, Wire]) -> tuple[dict[str, Wire], dict[str, Wire]]:
        inputs = _with_one_position(known)
        state = {**known, **composed(decoder.after_scores, inputs)}
        scores = {identifier(name) + LOG_PROBS: wire for name, wire in composed(decoder.scores, inputs).items()}
        return scores, {name: state[key] for key, name in names.items()}

    first = decoder.encoder | counters
    first |= composed(decoder.start, _with_one_position(first))
    given = {key: apply(Given(first[key].data, name)) for key, name in (names | encoded).items()}
    given |= {key: apply(Given(_NUMBERS, identifier(key) + LABEL)) for key in decoder.choices}
    advanced = given | composed(decoder.after_labels, _with_one_position(given))
    advanced[POSITION] = apply(Elementwise("add"), given[POSITION], constant(1).wire)

    step = with_state(*scored(advanced))
    read, (scores, state) = given_names(step.values()), scored(first)
    start = scores | {name: first[key] for key, name in encoded.items() if name in read}
    start |= {NEXT + name: wire for name, wire in state.items() if name in read}
    return {"start": function_of(network, start, layer), "step": function_of(network, step, layer)}


def _with_one_position(known: Mapping[str, Wire]) -> dict[str, Wire]:
    return {**known, POSITION: apply(Reduce("max", (BATCH,)), known[POSITION])}


def _short(key: str) -> str:
    return identifier(key.partition("/")[2].replace("/extra/", "/") or key)
