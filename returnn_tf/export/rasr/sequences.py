"""A graph that RASR runs on whole sequences, or on pieces with state variables between them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import tensorflow as tf

from returnn_tf.backend import Environment
from returnn_tf.backend.walk import Walk
from returnn_tf.errors import Place, UserError, blame, user_code
from returnn_tf.export.rasr.graph import STATE_VARS, RasrGraph, exactly, v1, writable
from returnn_tf.export.rasr.results import KEPT, Results
from returnn_tf.graph.node import Node, ancestors
from returnn_tf.graph.primitives.outside import StateLengths
from returnn_tf.graph.primitives.sequences import Lstm
from returnn_tf.graph.primitives.sources import Kept, Source

_CELL_STATE = "/keep_state_c"


def add_results(graph: RasrGraph, results: Results, in_training: Results | None = None) -> None:
    """With `in_training`, the input `globals/train_flag` picks between two forms of the same results."""
    with graph.building():
        builder = _Builder(graph, results)
        if in_training is None:
            tensors = builder.lower(results)
        else:
            flag = v1.placeholder_with_default(False, [], exactly("globals/train_flag"))
            tensors = v1.cond(flag, lambda: builder.lower(in_training), lambda: builder.lower(results), strict=True)
        builder.publish(dict(zip(results, tensors, strict=True)))


def add_summaries(graph: RasrGraph, name: str) -> None:
    """A summary of the losses, and of what config code reports."""
    with graph.building():
        merged = v1.summary.merge_all()
        tf.identity("" if merged is None else merged, exactly(name))


class _Builder:
    def __init__(self, graph: RasrGraph, results: Results) -> None:
        self.graph = graph
        kept = {key[1]: wire for key, wire in results.items() if isinstance(key, tuple) and key[0] == KEPT}
        self.states = {name: writable(name, wire.data) for name, wire in kept.items()}
        self.read = {name: variable.read_value() for name, variable in self.states.items()}
        # In the order of the layers, as a config may make one placeholder for all in the scope of the first.
        wanted = {op.scope: op for node in ancestors(results.values()) if isinstance(op := node.op, StateLengths)}
        scopes = dict.fromkeys(name.rpartition("/")[0] for name in kept)
        self.lengths = {scope: _state_lengths(wanted[scope]) for scope in scopes if scope in wanted}

    def lower(self, results: Results) -> list[tf.Tensor]:
        walk = Walk(Environment(self._feed, self.graph.native_ops))
        for scope, node in _lstms_with_state(results):
            with tf.name_scope("compiled"):
                walk.prepare(node.inputs)
            with self.graph.graph.name_scope(exactly(scope)):
                walk.prepare(node.outputs)
        with tf.name_scope("compiled"):
            walk.prepare(results.values())
            return [walk[wire].laid_out(wire.data.dims) for wire in results.values()]

    def publish(self, tensors: Mapping[Hashable, tf.Tensor]) -> None:
        updates = []
        for key, tensor in tensors.items():
            if isinstance(key, tuple):
                variables, read = (
                    (self.states, self.read) if key[0] == KEPT else (self.graph.parameters, self.graph.read)
                )
                with tf.control_dependencies([read[key[1]]]):
                    updates.append(variables[key[1]].assign(tensor, read_value=False))
            elif (named := tf.identity(tensor, exactly(str(key)))).shape.rank == 0:
                v1.add_to_collection(v1.GraphKeys.SUMMARIES, tf.raw_ops.ScalarSummary(tags=key, values=named))
        self.graph.collect("update_ops", updates)
        self.graph.collect(STATE_VARS, self.states.values())

    def _feed(self, op: Source) -> tf.Tensor:
        if isinstance(op, Kept):
            return self.read[op.name]
        return self.lengths[op.scope] if isinstance(op, StateLengths) else self.graph.feed(op)


def _lstms_with_state(results: Results) -> Iterator[tuple[str, Node]]:
    """The state-carryover scorer fetches their ops by name. Each comes after those that it reads."""
    scopes = {}
    for key, wire in results.items():
        if isinstance(key, tuple) and key[1].endswith(_CELL_STATE):
            while len(wire.node.inputs) == 1:
                (wire,) = wire.node.inputs
            scopes[wire.node] = key[1].removesuffix(_CELL_STATE)
    return (
        (scopes[node], node) for node in ancestors(results.values()) if node in scopes and isinstance(node.op, Lstm)
    )


def _state_lengths(op: StateLengths) -> tf.Tensor:
    graph = v1.get_default_graph()
    with blame(Place(f"state_var_lengths of {op.scope!r}", ())):
        with graph.name_scope(exactly(op.scope)), user_code():
            tensor = op.tensor() if callable(op.tensor) else op.tensor
        if not (tf.is_symbolic_tensor(tensor) and tensor.dtype == tf.int32 and tensor.shape.is_compatible_with([None])):
            raise UserError(f"It must be an int32 placeholder of shape [None], or give one, but is {tensor!r:.80}.")
        if tensor.graph is graph:
            return tensor
        if tensor.op.type != "Placeholder":
            raise UserError("This tensor is from another graph. Give a function that makes it.")
    try:  # it was made while the config was loaded
        return graph.get_tensor_by_name(tensor.name)
    except KeyError:
        return v1.placeholder(tf.int32, [None], exactly(tensor.op.name))
