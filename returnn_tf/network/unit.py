"""The unit of a rec layer: traced until the types of its carries stand still, then closed into a loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from returnn_tf.errors import UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.loop import FinishedLoop
from returnn_tf.graph.ops.beams import sole_hypothesis
from returnn_tf.graph.step import LoopShape, LoopTypes, Step
from returnn_tf.graph.value import Value, constant
from returnn_tf.network import references
from returnn_tf.network.context import Context
from returnn_tf.network.layer import Built, Layer, Origin
from returnn_tf.network.loss import LossUse
from returnn_tf.network.record import Record, Tap
from returnn_tf.network.scope import Lookup, Scope
from returnn_tf.network.tasks import Task, finished

# Each trace passes a type along at least one "prev:", so real units need few. Then the state must be growing.
SPARE_TRACES = 8
_AT_END = None  # in the key of a carry, where a layer's own state has its role


@dataclass
class Trace:
    """One trace of the step."""

    path: str  # of the rec layer
    step: Step
    trusts_initial_outputs: bool  # the last resort for a type
    errors: list[UserError] = field(default_factory=list)
    unresolved: dict[tuple[Scope, str], None] = field(default_factory=dict)  # layers that were guessed or skipped
    read: dict[Hashable, tuple[Scope, str]] = field(default_factory=dict)  # with "prev:", by the key of their carry
    # A value of the step, and what keeps state for the next batch once it has that value for all steps.
    keepers: list[tuple[Value, Callable[[Value], Mapping[str, Value]]]] = field(default_factory=list)

    def previous(self, scope: Scope, name: str) -> Built | None:
        if scope.trace is not self:
            raise UserError(f'{name!r} is outside the loop, and so the same at every step. Remove "prev:".')
        key = (scope.path_of(name), "output")
        if key not in self.read:
            self.read[key] = scope, name
            scope.agenda.append(functools.partial(self._carry, key, scope, name))
        value = self.step.previous(key)
        if value is None:
            return None
        grown = [dim for dim, extent in value.extents.items() if self.step.varies(extent.size)]
        value = ops.rename(value, {dim: dim.copy("prev") for dim in grown})
        # A cell's state of the step before is its carries.
        parts = [part for part in ("c", "h") if (key[0], part) in self.step.types.examples]
        state: Any = {part: functools.partial(self.step.previous, (key[0], part)) for part in parts}
        return Built(value, last_state=state, origins=(Origin(key[0], previous=True),))

    def _carry(self, key: Hashable, scope: Scope, name: str) -> Task[None]:
        with blame(scope.owner.place if scope.owner else None, option=scope.keys[-1]):
            built: Built | None = yield scope.lookup(name)
        if built is not None:
            self.step.update(key, built.value, scope.gate)

    def frame(self, sequence: Built, name: str) -> Built:
        time = sequence.value.data.time
        if time is None:
            return sequence
        return Built(self.step.frame(sequence.value, time, name), target=sequence.target, origins=sequence.origins)

    def stand_in(self, ctx: Context, layer: Layer, initial_output: Any) -> Built | None:
        """For a layer that cannot be built in this trace: a value of the type that it declares, if any."""
        self.unresolved[ctx.scope, ctx.name] = None
        guess = layer.guess(ctx)
        if guess is None and self.trusts_initial_outputs and isinstance(initial_output, (Value, int, float)):
            guess = initial_output if isinstance(initial_output, Value) else constant(initial_output)
        return None if guess is None else Built(guess)


@dataclass(frozen=True)
class Unit:
    ctx: Context
    layers: Mapping[str, Any]
    shape: LoopShape
    source: Value | None  # along the axis that the loop runs over
    include_eos: bool
    may_move_work: bool
    searches: bool = False  # it starts a beam of its own

    def build(self) -> Task[Value]:
        """Returns the stacked "output", and makes all other layers parts of the rec layer."""
        if "output" not in self.layers:
            raise UserError('A unit needs a layer named "output".', option="unit")
        types, trusts_initial_outputs, traces = LoopTypes(), False, 0
        while True:
            trace, known = Trace(self.ctx.path, Step(self.shape, types), trusts_initial_outputs), len(types.examples)
            scope = yield self._trace(trace)
            changed = trace.step.settle()
            traces += 1
            if changed and traces > SPARE_TRACES + 2 * len(trace.read):
                raise self._grows(trace, changed)
            if changed or (trace.unresolved and len(types.examples) > known):
                continue
            if not (trace.unresolved or trace.errors):
                return self._close(scope, trace)
            if trace.errors or trusts_initial_outputs:
                raise trace.errors[0] if trace.errors else self._untyped(trace)
            trusts_initial_outputs = True

    def _trace(self, trace: Trace) -> Task[Scope]:
        def source(key: str | None) -> Lookup | None:
            return None if self.source is None or key not in (None, "source") else self._source_frame(trace)

        scope = unit_scope(self.ctx, self.layers, trace=trace, gate=None, record=Record(), agenda=[], own_data=source)
        if self.searches:
            scope.on_entry = lambda outer: replace(outer, value=sole_hypothesis(outer.value))
        scope.demand(["output", *scope.roots(), *["end"] * (self.shape.open_ended and "end" in self.layers)])
        yield scope.work_off_agenda()
        if self.shape.open_ended:
            end = scope.built.get("end")
            trace.step.end(None if end is None else _end_flag(end.value, trace), include_eos=self.include_eos)
        return scope

    def _source_frame(self, trace: Trace) -> Lookup:
        assert self.source is not None and self.shape.frames is not None
        return finished(self.ctx.as_source(trace.step.frame(self.source, self.shape.frames.dim, "The input")))

    def _close(self, scope: Scope, trace: Trace) -> Value:
        step, record, outer = trace.step, scope.record, self.ctx.scope.record
        for key, (home, name) in trace.read.items():
            built = home.built[name]
            assert built is not None
            step.initial[key] = built.initial() if built.initial else constant(0, dtype=built.value.dtype)
            with blame(home.place(name) if name in home.layers else None, option="initial_output"):
                step.fitted_initial(key)
        parts = dict(_with_parts({path.removeprefix(scope.path): built for path, built in record.layers.items()}))
        kept = ["output", *(name for name in scope.roots() if self.layers[name].get("need_last"))]
        for name in kept:
            step.keep_last((scope.path + name, _AT_END), parts[name].value)
        for name, value in record.kept.items():
            step.keep_last((name, _AT_END), value)

        visible = [built.value for built in parts.values()]
        for use in record.losses:
            visible += [use.output, use.target, *references.values_in(use.loss)]
        visible += [x for tap in record.taps for x in tap.values.values()]
        visible += [x for x, _ in trace.keepers]
        loop = FinishedLoop(step, visible, include_eos=self.include_eos, may_move_work=self.may_move_work)

        def whole(x: Value) -> Value:
            return loop.stack(x) if step.varies(x) else x

        for use in record.losses if trace.path != self.ctx.mode.stepwise else ():
            if loop.beam is None or use.loss.counts_under_a_beam(use.ctx):
                options = references.with_values(use.loss, whole)
                outer.losses.append(LossUse(use.ctx, options, loop.stack(use.output), whole(use.target)))
        outer.take_declarations(record)
        outer.taps += [Tap({name: whole(x) for name, x in tap.values.items()}, tap.open) for tap in record.taps]
        outer.kept.update({name: loop.last((name, _AT_END)) for name in record.kept})
        for x, keep in trace.keepers:
            outer.kept.update(keep(loop.stack(x)))
        self.ctx.origins.append(Origin(scope.path_of("output")))
        outer.assignments.update(record.assignments)
        for name, built in parts.items():
            self.ctx.parts[name] = functools.partial(_stacked, loop, built)
        for name in kept:
            self.ctx.last_state[name] = functools.partial(loop.last, (scope.path + name, _AT_END))
        return loop.stack(parts["output"].value)

    def _grows(self, trace: Trace, changed: list[Hashable]) -> UserError:
        scope, name = next((trace.read[key] for key in changed if key in trace.read), (self.ctx.scope, self.ctx.name))
        return UserError(
            f"Its type changes from step to step, as it is made from 'prev:{name}' with more or other axes. "
            "Put a layer with a fixed n_out on that cycle.",
            place=scope.place(name.partition("/")[0]),
        )

    def _untyped(self, trace: Trace) -> UserError:
        unknown = [read for key, read in trace.read.items() if key not in trace.step.carried]
        if not unknown:
            return UserError("A layer from outside the loop has no type yet.")
        scope, name = unknown[0]
        return UserError(
            f"Nothing tells the type of 'prev:{name}': no layer on its cycle has a size. "
            "Give this one n_out or out_type.",
            place=scope.place(name.partition("/")[0]),
        )


def unit_scope(ctx: Context, layers: Mapping[str, Any], **changes: Any) -> Scope:
    return ctx.scope.child(ctx, "unit", layers, parameter_prefix=f"{ctx.parameter_prefix}rec/", **changes)


def _end_flag(x: Value, trace: Trace) -> Value | None:
    x = ops.squeeze_ones(x)
    if x.dtype == "bool" and not x.data.own_axes:
        return x
    trace.errors.append(
        UserError(f"'end' must be one bool for each sequence, but it is {x.data}. Use a compare layer.")
    )
    return None


def _with_parts(layers: Mapping[str, Built]) -> Iterator[tuple[str, Built]]:
    """The parts of an inner loop stay hidden: stacking them all would cost much, and is seldom wanted."""
    for name, built in layers.items():
        yield name, built
        if not built.last_state:
            yield from ((f"{name}/{part}", read()) for part, read in built.parts.items())


def _stacked(loop: FinishedLoop, built: Built) -> Built:
    return replace(built, value=loop.stack(built.value), parts={}, last_state={}, initial=None)
