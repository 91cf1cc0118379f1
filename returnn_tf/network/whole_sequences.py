"""Units with config code that only works on whole sequences, such as the full-sum loss of a transducer.

RETURNN builds the layers that are on no cycle outside the loop, with a time axis, and such code relies on that. So does
the rest of its unit: there a masked_computation has a time axis of its own, which others broadcast over.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from returnn_tf.graph import ops
from returnn_tf.graph.matching import Matching
from returnn_tf.graph.value import Extent, Value, constant
from returnn_tf.network.layer import Built, Origin
from returnn_tf.network.layer_classes import WITH_STATE
from returnn_tf.network.record import Record
from returnn_tf.network.scope import Cycle, Lookup, Scope
from returnn_tf.network.tasks import Task, finished
from returnn_tf.network.unit import Unit, unit_scope


@dataclass(frozen=True)
class AllSteps:
    """What ":i" and "prev:" mean without a loop."""

    time: Extent
    batch: Extent

    @property
    def index(self) -> Built:
        return Built(ops.broadcast(self.time.positions, [self.batch]))

    def previous(self, scope: Scope, name: str) -> Lookup:
        built: Built = yield scope.lookup(name)
        x = built.value if built.value.data.time else ops.broadcast(built.value, [self.time])
        time = self.time if self.time.dim in x.dims or x.data.time is None else x.extent(x.data.time)
        first = built.initial() if built.initial else constant(0, dtype=x.dtype)
        shifted, first = Matching().align([ops.shift(x, time.dim, time, -1), ops.cast(first, x.dtype)])
        origins = tuple(origin._replace(previous=True) for origin in built.origins)
        return Built(ops.view(ops.where(time.positions > 0, shifted, first), x.data), origins=origins)


def build_unit(unit: Unit) -> Task[Value]:
    """A loop, unless the unit has such code. If it has, and a cycle too, that code comes after the loop."""
    ctx, shape = unit.ctx, unit.shape
    special = [name for name, given in unit.layers.items() if _needs_sequences(given)]
    searches = ctx.mode.search or any(isinstance(x, Mapping) and x.get("search") for x in unit.layers.values())
    if not special or not unit.may_move_work or ctx.step or searches or shape.open_ended or shape.reverse:
        return (yield unit.build())
    try:
        scope = _sequence_scope(unit)
        scope.demand(["output", *scope.roots()])
        yield scope.work_off_agenda()
    except Cycle:
        return (yield _after_the_loop(unit, special))
    if scope.built.keys().isdisjoint(special):
        return (yield unit.build())
    _publish(scope, unit)
    output: Built = yield scope.lookup("output")
    ctx.origins.append(Origin(scope.path_of("output")))
    return ops.time_major(output.value)


def _needs_sequences(given: Any) -> bool:
    if not isinstance(given, Mapping):
        return False
    if "eval" in given:
        return callable(given.get("out_type"))
    return str(given.get("class")).lower() in WITH_STATE


def _sequence_scope(unit: Unit) -> Scope:
    def own_data(key: str | None) -> Lookup | None:
        return (
            finished(unit.ctx.as_source(unit.source)) if unit.source is not None and key in (None, "source") else None
        )

    assert unit.shape.frames is not None
    steps = AllSteps(unit.shape.frames, unit.shape.batch)
    return unit_scope(unit.ctx, unit.layers, all_steps=steps, record=Record(), agenda=[], own_data=own_data)


def _after_the_loop(unit: Unit, special: list[str]) -> Task[Value]:
    """Those that no other layer reads get their sources stacked. The others stay in the step."""
    scope = _sequence_scope(unit)
    read = {text.removeprefix("prev:").removeprefix("base:") for text in _strings(unit.layers)}
    late = [name for name in scope.roots() if name in special and name not in (*read, "output")]
    sources = {source for name in late for source in scope.context(name).source_names if not source.startswith("base:")}
    stacked = {f"{source} for all steps": source for source in sorted(sources)}
    copies = {name: {"class": "copy", "from": source, "is_output_layer": True} for name, source in stacked.items()}
    in_loop = {name: given for name, given in unit.layers.items() if name not in late}
    output: Value = yield replace(unit, layers=in_loop | copies).build()
    scope.built.update({source: unit.ctx.parts.pop(name)() for name, source in stacked.items()})
    scope.demand(late)
    yield scope.work_off_agenda()
    _publish(scope, unit)
    return output


def _strings(given: Any) -> Iterator[str]:
    if isinstance(given, str):
        yield given
    elif isinstance(given, (Mapping, list, tuple)):
        for item in given.values() if isinstance(given, Mapping) else given:
            yield from _strings(item)


def _publish(scope: Scope, unit: Unit) -> None:
    """Only now is it certain that these layers stay."""
    record, outer = scope.record, unit.ctx.scope.record
    outer.take_declarations(record)
    outer.losses += record.losses
    outer.taps += record.taps
    outer.kept.update(record.kept)
    outer.assignments.update(record.assignments)
    for path, built in record.layers.items():
        unit.ctx.parts[path.removeprefix(scope.path)] = functools.partial(replace, built)
