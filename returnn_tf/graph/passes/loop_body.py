"""What a loop's body consists of, and which of its nodes can leave it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator

from returnn_tf.graph.node import Node, Wire, ancestors
from returnn_tf.graph.passes.loop_plan import LoopPlan, plan_loop
from returnn_tf.graph.primitives.loops import Carried, Loop, Stateful
from returnn_tf.tensor import Dim


class LoopBody:
    """The part of a loop that its outputs at the ports in `used` need."""

    def __init__(self, node: Node, op: Loop, used: Collection[int]) -> None:
        self.node, self.op, self.operands = node, op, op.operands(node.inputs)
        keys = [carry.key for carry in op.carries]
        self.initial = dict(zip(keys, self.operands.initial, strict=True))
        self.updated = dict(zip(keys, self.operands.updated, strict=True))
        self.wanted_last = {port: key for port, key in enumerate(keys) if port in used}
        self.wanted_stacked = {port: x for port, x in enumerate(self.operands.stacked, len(keys)) if port in used}

        self.nodes: dict[Node, None] = {}  # ordered: each after its inputs
        self.carried: dict[Hashable, Node] = {}
        roots = [
            self.operands.live,
            *self.wanted_stacked.values(),
            *map(self.updated.__getitem__, self.wanted_last.values()),
        ]
        while roots:
            found = ancestors(roots, lambda other: op.steps in other.loops and other not in self.nodes)
            self.nodes.update(dict.fromkeys(found))
            carried = {key: other for other in found if (key := self.key_of(other)) is not None}
            self.carried.update(carried)
            roots = [self.updated[key] for key in carried]
        self.own_state = dict(self._self_contained_recurrences())

    def key_of(self, node: Node) -> Hashable | None:
        return node.op.key if isinstance(node.op, Carried) and node.op.loop == self.op.steps else None

    def plan(self) -> LoopPlan[Node]:
        hidden = {self.carried[key] for keys in self.own_state.values() for key in keys}
        nodes = {node: None for node in self.nodes if node not in hidden}
        if not self.op.may_move_work:
            return LoopPlan([], [], frozenset(nodes))
        needs = {node: [wire.node for wire in self.needs(node) if wire.node in nodes] for node in nodes}
        pinned = {node for node in nodes if self._is_pinned(node)}
        groups = self._groups_by_own_dim(nodes)
        while True:
            plan = plan_loop(needs, pinned)
            torn = [group for group in groups if group & plan.inside and group - plan.inside]
            if not torn:
                return plan
            pinned.update(*torn)

    def needs(self, node: Node) -> tuple[Wire, ...]:
        key = self.key_of(node)
        return node.inputs if key is None else (self.updated[key],)

    def _is_pinned(self, node: Node) -> bool:
        in_inner_loop = isinstance(node.op, Loop) or bool(node.loops - self.node.loops - {self.op.steps})
        weights_vary = any(node.inputs[i].node in self.nodes for i in node.op.shared_operands)
        return in_inner_loop or weights_vary or (isinstance(node.op, Carried) and bool(node.op.varying))

    def _groups_by_own_dim(self, nodes: Collection[Node]) -> list[set[Node]]:
        """A dynamic axis that is made in the step has another size outside, so its nodes move all or none."""
        outer = [wire for node in nodes for wire in node.inputs if wire.node not in self.nodes]
        fixed = {dim for wire in outer for dim in wire.data.dims}
        fixed |= {dim for carry in self.op.carries for dim in carry.data.dims if dim not in carry.varying}
        groups: dict[Dim, set[Node]] = {}
        for node in nodes:
            for dim in {dim for wire in (*node.inputs, *node.outputs) for dim in wire.data.dims}:
                if dim.dynamic and dim not in fixed:
                    groups.setdefault(dim, set()).add(node)
        return list(groups.values())

    def _self_contained_recurrences(self) -> Iterator[tuple[Node, list[Hashable]]]:
        """Stateful nodes whose carries concern nothing else. Such a cycle can leave the loop, in its sequence form."""
        uses = Counter(wire for node in self.nodes for wire in self.needs(node))
        uses.update(self.wanted_stacked.values())
        for node in self.nodes:
            if not isinstance(node.op, Stateful):
                continue
            states = node.inputs[-len(node.types) :]
            keys = [self.key_of(state.node) for state in states]
            if all(
                key is not None and self.updated[key] == result and uses[state] == 1 and (stacks or uses[result] == 1)
                for key, state, result, stacks in zip(keys, states, node.outputs, node.op.stacks, strict=True)
            ):
                yield node, keys
