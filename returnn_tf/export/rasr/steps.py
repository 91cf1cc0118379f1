"""A graph that RASR's label scorers run step by step. All that a step reads and writes is a variable."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from returnn_tf.backend import Environment, lower
from returnn_tf.export.rasr.graph import STATE_VARS, RasrGraph, exactly, name_of, writable
from returnn_tf.export.rasr.results import optimized
from returnn_tf.graph.neighbours import ROWS_PER_SEGMENT, SEGMENT_COUNT, sharing_the_encoder
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.primitives.sources import Source
from returnn_tf.graph.stepwise import END_FLAG, POSITION, SEGMENTS, Decoder, Function
from returnn_tf.tensor import BATCH, Data

Tensors = dict[str, tf.Tensor]

# Each hypothesis counts its own steps. The variable starts at -1, which shows that RASR has given no state.
_STEPS_DONE = "state/steps_done"
_CONDITION = "cond"
_INT_PER_ROW = Data((BATCH,), "int32")


def _label_key(choice: str) -> str:
    return f"stochastic_var_choice_{choice}"


def _scores_key(choice: str) -> str:
    return f"stochastic_var_scores_{choice}"


class StepGraph:
    """The decoder's encoder must give SEGMENT_COUNT. With `counts_steps`, the position is not RASR's to write."""

    def __init__(self, graph: RasrGraph, decoder: Decoder, *, counts_steps: bool) -> None:
        self._graph, self._decoder, self._counts_steps = graph, decoder, counts_steps
        self._state_keys = [*decoder.start, _STEPS_DONE]
        types = {key: wire.data for key, wire in (decoder.encoder | decoder.start).items()}
        types |= {_STEPS_DONE: _INT_PER_ROW, POSITION: Data((), "int32"), _CONDITION: Data((), "bool")}
        types |= {_label_key(choice): _INT_PER_ROW for choice in decoder.choices}
        types |= {_scores_key(choice): wire.data for choice, wire in decoder.scores.items()}
        with graph.building():
            self._variables = {key: writable(f"IO/{key}", x, fill=-(key == _STEPS_DONE)) for key, x in types.items()}
            with tf.name_scope("encode"):
                self._init_op = self._encode()
            with tf.name_scope("update"):
                graph.collect("update_ops", [self._update()])
            with tf.name_scope("decode"):
                self._decode_ops = self._decode()
        graph.collect("encode_ops", [self._init_op])
        graph.collect("decode_ops", self._decode_ops.values())
        for collection, keys in {
            STATE_VARS: self._state_keys,
            "global_vars": [POSITION],
            "decoder_input_vars": list(map(_label_key, decoder.choices)),
            "decoder_output_vars": list(map(_scores_key, decoder.scores)),
        }.items():
            graph.collect(collection, (self._variables[key] for key in keys))

    def description(self) -> dict[str, Any]:
        """For --rec_step_by_step_output_file."""
        choices = {choice: {"choice_state_var": _label_key(choice)} for choice in self._decoder.choices}
        for choice, op in self._decode_ops.items():
            choices[choice] |= {"calc_scores_op": op.name, "scores_state_var": _scores_key(choice)}
        variables = {
            key: {"var_op": name_of(x), "shape": x.shape.as_list(), "dtype": x.dtype.name}
            for key, x in self._variables.items()
        }
        order = self._decoder.choices
        return {
            "init_op": self._init_op.name,
            "state_vars": variables,
            "stochastic_var_order": order,
            "stochastic_vars": choices,
        }

    def _encode(self) -> tf.Operation:
        encoded = self._run(self._decoder.encoder, {})
        zeros = tf.zeros([encoded[SEGMENT_COUNT]], tf.int32)
        state = self._run(self._decoder.start, encoded | {SEGMENTS: tf.range(encoded[SEGMENT_COUNT])})
        fresh = {_STEPS_DONE: zeros, POSITION: tf.constant(0), _CONDITION: tf.constant(True)}
        labels = {_label_key(choice): zeros for choice in self._decoder.choices}
        return self._assign(encoded | state | fresh | labels, {}, "rec_step_by_step_init_op")

    def _update(self) -> tf.Operation:
        """Applies the labels of the step before, if there was one."""
        read = self._read()
        rows = tf.size(read[self._decoder.choices[0]])
        known = read | _segments(read, rows)
        state = tf.cond(
            tf.reduce_any(read[_STEPS_DONE] < 0),
            lambda: self._run(self._decoder.start, known) | {_STEPS_DONE: tf.fill([rows], read[POSITION])},
            lambda: {key: read[key] for key in self._state_keys},
        )
        position = self._position(known | state)
        if late := self._decoder.after_labels:
            state |= tf.cond(
                tf.maximum(position, tf.reduce_max(state[_STEPS_DONE])) > 0,
                lambda: self._run(late, known | state | {POSITION: tf.maximum(position - 1, 0)}),
                lambda: {key: state[key] for key in late},
            )
        goes_on = {_CONDITION: ~tf.reduce_all(state[END_FLAG])} if END_FLAG in state else {}
        return self._assign(state | goes_on, read, "rec_step_by_step_update_op")

    def _decode(self) -> dict[str, tf.Operation]:
        """An op for each choice's scores. The last also moves the state on."""
        decoder, read = self._decoder, self._read()
        position = self._position(read)
        known = read | {POSITION: position} | _segments(read, tf.size(read[_STEPS_DONE]))
        results = self._run(sharing_the_encoder(decoder.scores | decoder.after_scores, decoder.encoder), known)
        changes = {choice: {_scores_key(choice): results.pop(choice)} for choice in decoder.scores}
        results |= {_STEPS_DONE: read[_STEPS_DONE] + 1} | ({POSITION: position + 1} if self._counts_steps else {})
        changes[list(changes)[-1]] |= results
        return {
            choice: self._assign(x, read, f"final_state_var_{_scores_key(choice)}") for choice, x in changes.items()
        }

    def _position(self, known: Tensors) -> tf.Tensor:
        """One step may take RASR several calls, so only the hypotheses can count. Its attention scorer writes no i."""
        counted, written = tf.reduce_max(known[_STEPS_DONE]), known[POSITION]
        if self._counts_steps:
            return counted
        return written if self._decoder.reads_frames else tf.where(written > 0, written, counted)

    def _read(self) -> Tensors:
        read = {key: variable.read_value() for key, variable in self._variables.items()}
        return read | {choice: read[_label_key(choice)] for choice in self._decoder.choices}

    def _assign(self, values: Tensors, read: Tensors, name: str) -> tf.Operation:
        updates = []
        for key, value in values.items():
            with tf.control_dependencies([read[key]] if read else []):
                updates.append(self._variables[key].assign(value, read_value=False))
        return tf.group(updates, name=exactly(name))

    def _run(self, function: Function, known: Mapping[str, tf.Tensor]) -> Tensors:
        def feed(op: Source) -> tf.Tensor:
            return known[op.name] if isinstance(op, Given) else self._graph.feed(op)

        return lower(optimized(function), Environment(feed, self._graph.native_ops))


def _segments(known: Tensors, rows: tf.Tensor) -> Tensors:
    """Each segment has equally many hypotheses, in neighbouring rows."""
    each = rows // known[SEGMENT_COUNT]
    return {ROWS_PER_SEGMENT: each, SEGMENTS: tf.range(rows) // each}
