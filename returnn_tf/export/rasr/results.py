"""The values that a graph for RASR offers. One with a string for its key gets that name."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from returnn_tf.graph import ops
from returnn_tf.graph.node import Node, Wire, ancestors, apply, rewrite
from returnn_tf.graph.ops.beams import bare
from returnn_tf.graph.passes import optimize
from returnn_tf.graph.primitives.sources import SizeOf, Stream
from returnn_tf.graph.primitives.unavailable import unavailable_among
from returnn_tf.graph.program import by_sequence
from returnn_tf.graph.value import Value
from returnn_tf.network import Network
from returnn_tf.tensor import BATCH

K = TypeVar("K", bound=Hashable)
Results = dict[Hashable, Wire]

KEPT, ASSIGNED = "kept", "assign"  # in a key (KIND, NAME): the next value of a state variable, or of a parameter
_PARTS: dict[str | int, str] = {"value": "output_batch_major", 0: "output_lengths", "scores": "beam_scores"}


def layer_results(network: Network, layers: Mapping[str, Any]) -> Results:
    """Each of these layers that is a batch of sequences, with its lengths, and its scores if it has a beam."""
    results: Results = {}
    unavailable = unavailable_among(built.value.wire for built in network.layers.values())
    for name, given in layers.items():
        built = network.layers.get(name)
        if built is None or BATCH not in built.value.dims or built.value.data.time is None:
            continue
        if built.value.wire.node in unavailable and name != "output":  # it serves a loss that RASR would compute
            continue
        parts = by_sequence(built.value, network.extern_data.batch)
        for part in (part for part in _PARTS if part in parts):
            x = parts[part] if built.value.beam is None or part == "scores" else _beam_in_batch(parts[part])
            for scope in (name, f"{name}/rec") if given["class"] == "rec" else (name,):
                results[f"{scope}/{_PARTS[part]}"] = x.wire
    return results


def loss_results(network: Network) -> Results:
    """Sums over the batch."""
    results: Results = {}
    for score in network.scores:
        sums = {"loss": score.score, "error": score.error, "count": score.count}
        results |= {f"objective/{kind}_{score.layer}": x.wire for kind, x in sums.items() if x is not None}
    if any(score.objective is not None for score in network.scores):
        results["objective/objective"] = network.objective().wire
    return results


def effect_results(network: Network) -> Results:
    effects = ((KEPT, network.kept), (ASSIGNED, network.assignments))
    return {(kind, name): x.wire for kind, values in effects for name, x in values.items()}


def optimized(wires: Mapping[K, Wire]) -> dict[K, Wire]:
    return dict(zip(wires, optimize(list(wires.values())), strict=True))


def with_batch_of(needed: Iterable[Wire], results: Mapping[K, Wire], network: Network) -> dict[K, Wire]:
    """RASR feeds one stream, so the size of the batch must come from one that the needed values read anyway."""
    size = network.extern_data.batch.size.wire.node
    read = [node for node in ancestors(needed, lambda node: node is not size) if isinstance(node.op, Stream)]
    if not read or size.inputs[0].node.op in (node.op for node in read):
        return dict(results)

    def rule(old: Node, new: Node) -> Sequence[Wire]:
        return [apply(SizeOf(BATCH), Wire(read[0]))] if old is size else new.outputs

    return dict(zip(results, rewrite(list(results.values()), rule), strict=True))


def _beam_in_batch(x: Value) -> Value:
    """As in RETURNN, the hypotheses of a sequence are neighbouring rows."""
    merged = ops.merge(bare(x), x.dims[:2])
    return ops.transpose(merged, (*(dim for dim in merged.dims if dim not in x.dims), *x.dims[2:]))
