"""Moves work out of loops, and drops the results of a loop that nothing reads.

With named axes, moving a node out is applying its primitive to operands that have one more Dim: the steps.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from returnn_tf.graph.node import Node, OwnedBy, Wire, ancestors, apply, rewrite
from returnn_tf.graph.passes.loop_body import LoopBody
from returnn_tf.graph.primitives.arithmetic import Cast, Reduce
from returnn_tf.graph.primitives.layout import Broadcast, Concat, Gather, Slice, View
from returnn_tf.graph.primitives.loops import Frame, Loop, LoopOperands, Stateful, StepIndex, WholeLoop
from returnn_tf.graph.primitives.sources import Positions
from returnn_tf.graph.value import constant
from returnn_tf.tensor import Dim

_FIRST = Dim.keyed("before the first step", "first", 1)


def move_work_out_of_loops(wires: Sequence[Wire]) -> list[Wire]:
    used = {*wires, *(wire for node in ancestors(wires) for wire in node.inputs)}

    def rule(old: Node, new: Node) -> Sequence[Wire | None]:
        if not isinstance(new.op, Loop):
            return new.outputs
        results = _Motion(LoopBody(new, new.op, {wire.port for wire in old.outputs if wire in used})).results()
        return [apply(View(wire.data), results[wire.port]) if wire in used else None for wire in old.outputs]

    return rewrite(wires, rule)


class _Motion:
    def __init__(self, body: LoopBody) -> None:
        self.body, self.plan, self.steps = body, body.plan(), body.op.steps
        self.whole: dict[Wire, Wire] = {}  # a wire of the step -> the same for all steps
        self.last: dict[Hashable, Wire] = {}

    def results(self) -> dict[int, Wire]:
        body = self.body
        # Sequence forms need the mask of live rows, and that needs nothing but the step's index.
        first = set(ancestors([body.operands.live], body.nodes.__contains__))
        for node in sorted(self.plan.before, key=lambda node: node not in first):
            self._lift(node)
        if self.plan.inside:
            self._run_loop()
        for node in self.plan.after:
            self._lift(node)
        results = {port: self._all_steps(wire) for port, wire in body.wanted_stacked.items()}
        return results | {port: self.last.get(key) or self._at_end(key) for port, key in body.wanted_last.items()}

    def _outside(self, wire: Wire) -> Wire:
        return self.whole[wire] if wire.node in self.body.nodes else self.whole.get(wire, wire)

    def _all_steps(self, wire: Wire) -> Wire:
        whole = self._outside(wire)
        if self.steps in whole.data.dims:
            return whole
        return apply(Broadcast((self.steps,)), whole, self.body.operands.steps)

    def _lift(self, node: Node) -> None:
        size, key = self.body.operands.steps, self.body.key_of(node)
        results: Sequence[Wire]
        if isinstance(node.op, StepIndex):
            results = [apply(Positions(self.steps), size)]
        elif isinstance(node.op, Frame):
            results = node.inputs
        elif key is not None:
            results = [apply(Slice(self.steps + _FIRST, self.steps), self._history(key), size)]
        elif isinstance(node.op, Stateful) and node in self.body.own_state:
            with OwnedBy(node.owner):
                results = self._sequence_form(node, node.op)
        else:
            results = node.with_inputs(map(self._outside, node.inputs)).outputs
        self.whole.update(zip(node.outputs, results, strict=True))

    def _sequence_form(self, node: Node, op: Stateful) -> Sequence[Wire]:
        body, keys = self.body, self.body.own_state[node]
        operands = [*map(self._outside, node.inputs[: -len(keys)]), *(body.initial[key] for key in keys)]
        results = op.sequence_form(
            WholeLoop(self.steps, body.operands.steps, self._outside(body.operands.live)), operands
        )
        self.last.update((key, last) for key, last, stacks in zip(keys, results, op.stacks, strict=True) if not stacks)
        return results

    def _history(self, key: Hashable) -> Wire:
        """A carry's initial value, then its value after each step."""
        initial = apply(Broadcast((_FIRST,)), self.body.initial[key], constant(1).wire)
        return apply(
            Concat((_FIRST, self.steps), self.steps + _FIRST), initial, self._all_steps(self.body.updated[key])
        )

    def _at_end(self, key: Hashable) -> Wire:
        lengths = apply(Reduce("sum", (self.steps,)), apply(Cast("int32"), self._outside(self.body.operands.live)))
        return apply(Gather(self.steps + _FIRST), self._history(key), lengths)

    def _run_loop(self) -> None:
        body, inside = self.body, self.plan.inside
        keys = {key for key, node in body.carried.items() if node in inside}
        keys |= {key for node, own in body.own_state.items() if node in inside for key in own}
        keys |= {key for key in body.wanted_last.values() if body.updated[key].node in inside}
        carries = tuple(carry for carry in body.op.carries if carry.key in keys)

        stepwise: dict[Wire, Wire] = {}

        def in_step(wire: Wire) -> Wire:
            if wire in self.whole and not isinstance(wire.node.op, StepIndex):
                whole = self.whole[wire]
                return apply(Frame(self.steps), whole) if self.steps in whole.data.dims else whole
            return stepwise.get(wire, wire)

        for node in body.nodes:
            if node in inside:
                stepwise.update(zip(node.outputs, node.with_inputs(map(in_step, node.inputs)).outputs, strict=True))

        read_later = [wire for node in self.plan.after for wire in body.needs(node)] + [*body.wanted_stacked.values()]
        stacked = [wire for wire in dict.fromkeys(read_later) if wire in stepwise]
        if not body.op.may_move_work:
            stacked = list(dict.fromkeys(body.wanted_stacked.values()))
        operands = LoopOperands(
            body.operands.steps,
            in_step(body.operands.live),
            [body.initial[carry.key] for carry in carries],
            [in_step(body.updated[carry.key]) for carry in carries],
            [in_step(wire) for wire in stacked],
        )
        outputs = Node(replace(body.op, carries=carries), operands.flat()).outputs
        self.last.update((carry.key, wire) for carry, wire in zip(carries, outputs, strict=False))
        self.whole.update(zip(stacked, outputs[len(carries) :], strict=True))
