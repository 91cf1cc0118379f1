"""Cuts a loop into functions of explicit state, for a decoder that runs the steps and picks the labels itself.

    encoded = encoder(streams)
    state = start(encoded, SEGMENTS)
    for POSITION in 0, 1, ...:
        scores, changes = score(encoded, SEGMENTS, state, POSITION)
        ...the decoder picks labels, and with them the rows of the state that go on...
        changes = advance(encoded, SEGMENTS, state, POSITION, labels)

Each function is a dict of wires that read `Given` sources by those names. A row of the state is a hypothesis.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from returnn_tf.errors import UserError
from returnn_tf.graph.node import Node, Wire, ancestors, apply, rewrite
from returnn_tf.graph.primitives.arithmetic import Cast, Elementwise
from returnn_tf.graph.primitives.layout import Broadcast, Gather, Rename, View
from returnn_tf.graph.primitives.loops import Carried, Frame, Loop, StepIndex, StepInput
from returnn_tf.graph.primitives.outside import Decided, Given
from returnn_tf.graph.primitives.sources import Constant, Counter, Parameter, Positions, SizeOf
from returnn_tf.graph.step import ENDED, LENGTH
from returnn_tf.graph.value import constant
from returnn_tf.tensor import BATCH, Data, Dim

POSITION = "i"  # a scalar: the number of the step
SEGMENTS = "segments"  # for each hypothesis, the row of the encoder's batch that it belongs to
END_FLAG = "end_flag"
SEGMENT = Dim.keyed("the encoder's batch", "segment")

Function = dict[str, Wire]


@dataclass(frozen=True)
class Decoder:
    """All values are batch-major. Those of the state have a row for each hypothesis."""

    encoder: Function
    start: Function  # the whole state
    choices: list[str]  # also the names under which their labels are given, int32 [B]
    scores: Function  # by choice: log probabilities [B, labels]. They may read this step's labels of other choices
    after_scores: Function  # the state that is known before this step's labels
    after_labels: Function  # the other state. It reads the state as `after_scores` left it
    reads_frames: bool  # the loop runs along an input


def split_loop(result: Wire, path: str) -> Decoder:
    """`result` is that of the rec layer `path`, compiled with that name as `Mode.stepwise`."""
    nodes = ancestors([result])
    decided = {node: node.op for node in nodes if isinstance(node.op, Decided)}
    if not decided:
        raise UserError(
            f"{path!r} must be a rec layer with a choice layer in its unit, for a decoder to run its steps."
        )
    steps = next(iter(decided.values())).loop
    loop, op = next((node, node.op) for node in nodes if isinstance(node.op, Loop) and node.op.steps == steps)
    # RETURNN's order: "output" first and the others by name, but each after those whose labels it reads.
    named = sorted(decided, key=lambda node: (decided[node].name != "output", decided[node].name))
    order = [node for node in ancestors(map(Wire, named)) if node in decided]
    choices = {decided[node].name: node for node in (order[::-1] if decided[order[0]].listed_backwards else order)}
    return _Split(loop, op, choices, path).decoder()


def composed(function: Mapping[str, Wire], inputs: Mapping[str, Wire]) -> Function:
    """The function, reading those wires in place of the `Given` sources of their names."""

    def rule(_: Node, node: Node) -> Sequence[Wire]:
        return [inputs[node.op.name]] if isinstance(node.op, Given) and node.op.name in inputs else node.outputs

    return dict(zip(function, rewrite(list(function.values()), rule), strict=True))


class _Split:
    def __init__(self, loop: Node, op: Loop, choices: Mapping[str, Node], path: str) -> None:
        self.steps, self.choices, self.path = op.steps, choices, path
        operands = op.operands(loop.inputs)
        self.live = operands.live
        self.carries = {carry.key: carry for carry in op.carries}
        self.initial = dict(zip(self.carries, operands.initial, strict=True))
        self.updated = dict(zip(self.carries, operands.updated, strict=True))
        self.segments = apply(Given(Data((BATCH,), "int32"), SEGMENTS))
        self.rows = apply(SizeOf(BATCH), self.segments)
        self.position = apply(Given(Data((), "int32"), POSITION))
        self.encoder: dict[Wire, str] = {}
        self.pending: dict[Wire, str] = {}  # values of the step that wait for its labels
        self.needs_labels: set[Node] = set()
        self.needs_state: set[Node] = set()
        for node in ancestors(loop.inputs, self._in_step):
            if isinstance(node.op, Decided) or any(wire.node in self.needs_labels for wire in node.inputs):
                self.needs_labels.add(node)
            if self._key(node) is not None or any(wire.node in self.needs_state for wire in node.inputs):
                self.needs_state.add(node)
        self.scores = {name: node.inputs[0] for name, node in choices.items() if node.inputs}
        self.keys = self._needed_carries()
        self.late = [key for key in self.keys if self.updated[key].node in self.needs_labels]
        self.early = [key for key in self.keys if key not in self.late]

    def decoder(self) -> Decoder:
        if not self.scores:
            raise UserError(f"No choice of {self.path!r} has scores: all have score_dependent off.")
        after_labels = self._function({self._name(key): self.updated[key] for key in self.late}, self._after_scores)
        pending = {name: wire for wire, name in self.pending.items()}
        early = {self._name(key): self.updated[key] for key in self.early}
        scored = self._function({**self.scores, **early, **pending}, self._before_scores)
        initial = {self._name(key): apply(View(self.carries[key].data), self.initial[key]) for key in self.keys}
        start = self._function(initial, self._before_scores)
        known = [*start.values(), *map(self._encoded, list(self.encoder))]
        start |= {name: _zeros(scored[name].data, self.rows, known) for name in pending}
        for name, wire in start.items():
            if wire.data.dims[:1] != (BATCH,) or any(dim.is_batch for dim in wire.data.dims[1:]):
                raise UserError(f"A decoder needs a row of state for each hypothesis, but {name} is {wire.data}.")

        def like_start(function: Function, names: Iterable[str]) -> Function:
            return {name: apply(View(start[name].data), function[name]) for name in names}

        return Decoder(
            {name: _batch_major(wire) for wire, name in self.encoder.items()},
            start,
            list(self.choices),
            {name: scored[name] for name in self.scores},
            like_start(scored, [*early, *pending]),
            like_start(after_labels, after_labels),
            any(isinstance(node.op, Frame) for node in ancestors(self.scores.values(), self._in_step)),
        )

    def _in_step(self, node: Node) -> bool:
        """The decoder knows which hypotheses go on, so the loop's own account of that is left out."""
        return self.steps in node.loops and node is not self.live.node

    def _key(self, node: Node) -> Hashable | None:
        return node.op.key if isinstance(node.op, Carried) and node.op.loop == self.steps else None

    def _needed_carries(self) -> list[Hashable]:
        ends = ENDED in self.updated and self._key(self.updated[ENDED].node) is None
        keys: list[Hashable] = [ENDED, LENGTH] if ends else []
        roots = [*self.scores.values(), *map(self.updated.__getitem__, keys)]
        while roots:
            new = [key for node in ancestors(roots, self._in_step) if (key := self._key(node)) and key not in keys]
            keys += dict.fromkeys(new)
            roots = [self.updated[key] for key in new]
        return keys

    def _name(self, key: Hashable) -> str:
        if key in (ENDED, LENGTH):
            return END_FLAG if key == ENDED else "dyn_seq_len"
        return f"{'state_delayed' if key in self.late else 'state'}/{_carry_name(key).removeprefix(f'{self.path}/')}"

    def _function(self, results: Function, source: Callable[[Wire], Wire | None]) -> Function:
        """Copies what the results need. The walk ends at each wire for which `source` gives another."""
        new: dict[Wire, Wire] = {}
        stack = [(wire, False) for wire in results.values()]
        while stack:
            wire, expanded = stack.pop()
            if expanded:
                node = wire.node.with_inputs(new[operand] for operand in wire.node.inputs)
                for old, copy in zip(wire.node.outputs, node.outputs, strict=True):
                    new.setdefault(old, copy)
            elif wire not in new:
                if (found := source(wire)) is not None:
                    new[wire] = found
                else:
                    stack += [(wire, True), *((operand, False) for operand in wire.node.inputs)]
        return {name: _batch_major(new[wire]) for name, wire in results.items()}

    def _before_scores(self, wire: Wire) -> Wire | None:
        node, op = wire.node, wire.node.op
        if wire == self.live:
            return apply(View(wire.data), apply(Broadcast((BATCH,)), constant(True).wire, self.rows))
        if op == SizeOf(BATCH):
            return self.rows
        if not node.loops:
            return None if _is_cheap(node) else self._per_hypothesis(self._encoded(wire), wire.data)
        if not (isinstance(op, StepInput) and op.loop == self.steps):
            return None
        if isinstance(op, Frame):
            whole = self._encoded(node.inputs[0])
            last = apply(Elementwise("subtract"), apply(SizeOf(self.steps), whole), constant(1).wire)
            frame = apply(Gather(self.steps), whole, apply(Elementwise("minimum"), self.position, last))
            return self._per_hypothesis(frame, wire.data)
        if isinstance(op, StepIndex):
            return self.position
        return _given(op.name if isinstance(op, Decided) else self._name(self._key(node)), wire.data)

    def _after_scores(self, wire: Wire) -> Wire | None:
        """What the step computed from its state before the labels came is handed on, not computed again."""
        node = wire.node
        if node not in self.needs_state or node in self.needs_labels or self._key(node) in self.late:
            return self._before_scores(wire)
        for key in self.early:
            if self.updated[key] == wire:
                return apply(View(wire.data), _given(self._name(key), self.carries[key].data))
        if BATCH not in wire.data.dims or node.loops != {self.steps} or isinstance(node.op, (View, Rename)):
            return self._before_scores(wire) if node.op == SizeOf(BATCH) else None
        return _given(self.pending.setdefault(wire, f"state/pending_{len(self.pending)}"), wire.data)

    def _encoded(self, wire: Wire) -> Wire:
        if any(dim.is_batch and dim != BATCH for dim in wire.data.dims):
            raise UserError(
                f"A decoder's step cannot read {wire.data}, which has a beam, or an axis merged into its batch."
            )
        kind = "value" if wire.data.own_axes or wire.data.is_float else "size"
        return _given(self.encoder.setdefault(wire, f"base_{kind}_{len(self.encoder)}"), wire.data)

    def _per_hypothesis(self, x: Wire, like: Data) -> Wire:
        if BATCH in x.data.dims:
            x = apply(Gather(SEGMENT), apply(Rename(((BATCH, SEGMENT),)), x), self.segments)
        return apply(View(like), x)


def _is_cheap(node: Node) -> bool:
    """Such a node from outside the loop is computed in the step. That also gives it the step's number of rows."""
    scalar = isinstance(node.op, (Elementwise, Cast)) and not node.types[0].dims
    return scalar or isinstance(node.op, (Parameter, Constant, Counter, View, Rename, Broadcast, Positions))


def _carry_name(key: Hashable) -> str:
    assert isinstance(key, tuple)
    owner, role = key
    if isinstance(role, Dim):
        return f"{_carry_name(owner)}_lengths_{role.name.rpartition(':')[2]}"
    return f"{owner}/output" if role == "output" else f"{owner}/extra/{role}"


def _given(name: str, data: Data) -> Wire:
    return apply(View(data), apply(Given(_batch_first(data), name)))


def _batch_first(data: Data) -> Data:
    return replace(data, dims=tuple(sorted(data.dims, key=lambda dim: dim != BATCH)))


def _batch_major(wire: Wire) -> Wire:
    return apply(View(_batch_first(wire.data)), wire)


def _zeros(data: Data, rows: Wire, known: Sequence[Wire]) -> Wire:
    """A dynamic axis has the size that it has in one of the known values, or else is empty."""

    def size(dim: Dim) -> Wire:
        owner = next((wire for wire in known if dim.dynamic and dim in wire.data.dims), None)
        return constant(dim.size or 0).wire if owner is None else apply(SizeOf(dim), owner)

    sizes = [rows if dim == BATCH else size(dim) for dim in data.dims]
    return apply(View(data), apply(Broadcast(data.dims), constant(0, dtype=data.dtype).wire, *sizes))
