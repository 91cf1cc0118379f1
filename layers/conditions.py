"""A layer that runs one of two others."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from returnn_tf.errors import UserError
from returnn_tf.graph import ops
from returnn_tf.graph.node import Node, ancestors
from returnn_tf.graph.ops.branches import Fork, known_flag
from returnn_tf.graph.value import Value
from returnn_tf.network import Built, Context, Layer, layer, parameters
from returnn_tf.network.enclosing import records_around
from returnn_tf.network.record import Record
from returnn_tf.network.tasks import Task

Branch = Value | Mapping[str, Any]


@layer("cond")
class Cond(Layer):
    """Runs one of two layers, by a condition on the whole batch. Both have their parameters, named after this layer.

    A layer that is given as a dict reads the same names as this one does. For a choice per sequence, see `switch`.

    Example: {
        "class": "cond",
        "from": [],
        "condition": {"class": "train_flag"},
        "true_layer": {"class": "activation", "from": "data", "activation": "tanh"},
        "false_layer": {"class": "copy", "from": "data"},
    }
    """

    condition: Value | Mapping[str, Any]
    """One bool: a layer's name, or its dict."""
    true_layer: Value | Mapping[str, Any]
    false_layer: Value | Mapping[str, Any]

    inputs = "separate"

    def build(self, ctx: Context) -> Task[Value | None]:
        condition: Built | None = yield _built(ctx, "condition", self.condition)
        if condition is None:
            return None
        ctx.origins += condition.origins
        flag = _scalar(condition.value)
        known = known_flag(flag)
        if known is not None:
            taken, other = ("true_layer", "false_layer") if known else ("false_layer", "true_layer")
            result = yield _built(ctx, taken, getattr(self, taken))
            yield _built_apart(ctx, other, getattr(self, other), flag & False)
            return ctx.pass_on(result)

        a, of_a = yield _built_apart(ctx, "true_layer", self.true_layer, flag)
        b, of_b = yield _built_apart(ctx, "false_layer", self.false_layer, ~flag)
        if a is None or b is None:
            return ctx.pass_on(a or b)  # in a loop, one branch's type is the best guess for the other
        ctx.origins += [*a.origins, *b.origins]
        if any(record.losses or record.taps or record.kept for record in (of_a, of_b)):
            raise UserError(
                "A branch that is chosen at run time cannot hold a loss, print, hdf_dump or keep_over_epoch. "
                "Put that on the cond layer, or after it."
            )
        fork = Fork(flag, _outer_nodes(ctx))
        for name in of_a.assignments | of_b.assignments:
            stored = next(record.parameters[name].value for record in records_around(ctx) if name in record.parameters)
            old = parameters.latest(ctx, stored)
            parameters.store(ctx, stored, fork.choose(*(record.assignments.get(name, old) for record in (of_a, of_b))))
        return _chosen(ctx, fork, a.value, b.value)


def _built(ctx: Context, option: str, given: Branch) -> Task[Built | None]:
    if isinstance(given, Value):
        return Built(given)
    scope, name = ctx.branch(option, given)
    return (yield scope.lookup(name))


def _built_apart(ctx: Context, option: str, given: Branch, runs: Value) -> Task[tuple[Built | None, Record]]:
    """Of what the branch leaves behind, only its parameters join the network."""
    record = Record()
    if isinstance(given, Value):
        return Built(given), record
    scope, name = ctx.branch(option, given, record=record, agenda=[], gate=ops.all_of([ctx.scope.gate, runs]))
    built = yield scope.lookup(name)
    yield scope.work_off_agenda()
    ctx.scope.record.take_declarations(record)
    return built, record


def _scalar(x: Value) -> Value:
    if x.dtype != "bool" or any(dim.size != 1 for dim in x.dims):
        raise UserError(
            f"The condition must be one bool, but it is {x.data}. To choose per sequence or frame, use a switch layer.",
            option="condition",
        )
    return functools.reduce(ops.squeeze, x.dims, x)


def _outer_nodes(ctx: Context) -> set[Node]:
    return set(ancestors(built.value.wire for record in records_around(ctx) for built in record.layers.values()))


def _chosen(ctx: Context, fork: Fork, a: Value, b: Value) -> Value:
    same_size = replace(ctx.matching, merge_declared=True).pairs(b.data, a.data)
    b = ops.rename(b, {dim: target for dim, target in same_size.items() if not dim.dynamic})
    only_a, only_b = ([dim for dim in x.data.own_axes if dim not in other.dims] for x, other in ((a, b), (b, a)))
    only_lengths_differ = len(only_a) == len(only_b) and all(dim.dynamic for dim in (*only_a, *only_b))
    if a.dtype != b.dtype or (only_a and only_b and not only_lengths_differ):
        raise UserError(f"The two branches must have one type, but true_layer is {a.data}, and false_layer {b.data}.")
    pairs = zip(only_a, only_b, strict=False)
    return fork.choose_with_lengths(a, b, {ctx.dim(f"axis{i}"): pair for i, pair in enumerate(pairs)})
