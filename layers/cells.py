"""What a recurrent cell is, and how a layer runs one: over a sequence, or for one step of the loop around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeVar

from typing_extensions import dataclass_transform

from returnn_tf.errors import UserError, blame, suggest
from returnn_tf.graph import ops
from returnn_tf.graph.scan import scan
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Init
from returnn_tf.network.registry import Registry
from returnn_tf.options import from_options
from returnn_tf.tensor import BATCH, Dim

from .operands import at_least

C = TypeVar("C", bound=type)
State = dict[str, Value]
Start = Literal["zeros", "ones", "var", "keep_over_epoch", "keep_over_epoch_no_init"] | Value | float
InitialState = Start | Mapping[str, Start] | Sequence[Start] | None


@dataclass(frozen=True)
class CellUse:
    """What the layer tells its cell."""

    ctx: Context
    hidden: Dim
    forward_weights_init: Init | None = None
    recurrent_weights_init: Init | None = None
    bias_init: Init | None = None
    input_projection: bool = True
    index: Value | None = None  # of the step, while the cell runs a loop of its own

    @property
    def bias(self) -> Init:
        return 0.0 if self.bias_init is None else self.bias_init

    def gates(self, count: int) -> Dim:
        return gates_of(self.hidden, count)

    def noise(self, x: Value, role: str) -> Value:
        """A uniform draw for each row of x and each unit, anew at each step."""
        return self.ctx.random([self.ctx.rows_of(x), self.hidden], role=role, step=self.index)

    def parameter(self, name: str, dims: Sequence[Dim], init: Init | None = None) -> Value:
        """Without an initializer of its own, it takes the recurrent one, or else the forward one."""
        choices = (init, self.recurrent_weights_init, self.forward_weights_init, "glorot_uniform")
        return self.ctx.parameter(f"rec/{name}", dims, next(choice for choice in choices if choice is not None))


def gates_of(hidden: Dim, count: int) -> Dim:
    """A sum, so that the axis tells its blocks."""
    return sum([hidden] * (count - 1), hidden)


def split_rows(kernel: Value, inputs: Dim, hidden: Dim) -> tuple[Value, Value]:
    """The parts of a matrix for concat(x, h). Apart, the product with x can leave the loop."""
    rows = kernel.dims[0]
    return ops.shift(kernel, rows, inputs, 0), ops.shift(kernel, rows, hidden, int(inputs))


class Cell:
    """A dataclass of the options in `unit_opts`."""

    state: ClassVar[tuple[str, ...]] = ("c", "h")
    takes_gate_terms: ClassVar[bool] = False
    unsupported: ClassVar[Collection[str]] = ()

    def step(self, use: CellUse, x: Value, state: State) -> tuple[Value, State]:
        """The output and the new state."""
        raise NotImplementedError

    def sequence(self, use: CellUse, x: Value, time: Dim, state: State, reverse: bool) -> tuple[Value, State]:
        """The outputs, and the state after each sequence's last step."""

        def step(frame: Value, old: State, index: Value) -> tuple[Value, State]:
            return self.step(replace(use, index=index), frame, old)

        return scan(step, x, time, state, use.ctx.dim("steps", time.size or None), use.ctx.rows_of(x), reverse=reverse)


CELLS: Registry[Cell] = Registry("unit")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def cell(*names: str) -> Callable[[C], C]:
    return CELLS.register(*names)


def make_cell(unit: str, options: Mapping[str, Any] | None) -> Cell:
    with blame(option="unit"):
        cls = CELLS.find(unit)
    with blame(option="unit_opts"):
        return from_options(cls, options or {})


def run_cell(
    unit: Cell, use: CellUse, initial_state: InitialState, time: Dim | None, *, reverse: bool = False
) -> Value:
    """Runs the cell over `time` of the layer's input. Without that axis, it does one step of the enclosing loop."""
    ctx = use.ctx
    at_least(1, n_out=use.hidden.size)
    if not (use.input_projection or unit.takes_gate_terms):
        raise UserError("Only the native LSTMs can do without their input projection.", option="input_projection")
    with blame(option="initial_state"):
        starts = _by_name(unit.state, initial_state)
        initial = {name: _start(use, name, given) for name, given in starts.items()}
    if time is not None:
        y, state = unit.sequence(use, ctx.input, time, initial, reverse)
    elif ctx.step is None:
        raise UserError(
            f"The input {ctx.input.data} has no time axis to run over, and there is no loop around the layer."
        )
    elif reverse:
        raise UserError("A cell that does one step of the loop around it cannot run backwards.", option="direction")
    else:
        y, state = unit.step(use, ctx.input, {name: ctx.state(name, value) for name, value in initial.items()})
        for name, value in state.items():
            ctx.update(name, value)
        ctx.initial = lambda: initial["h"]
    for name in (name for name, given in starts.items() if _is_kept(given)):
        ctx.keep(f"rec/keep_state_{name}", ops.transpose(state[name], (BATCH, use.hidden)))
    ctx.last_state.update({name: functools.partial(state.__getitem__, name) for name in unit.state})
    return y


def _by_name(names: Sequence[str], given: InitialState) -> dict[str, Start]:
    if isinstance(given, Mapping):
        for name in given.keys() - set(names):
            raise UserError(f"The state has no part {name!r}. {suggest(name, names)}")
        return {name: given.get(name, 0) for name in names}
    if isinstance(given, (list, tuple)):
        if len(given) != len(names):
            raise UserError(f"The state has {len(names)} parts ({', '.join(names)}), but {len(given)} are given.")
        return dict(zip(names, given, strict=True))
    return dict.fromkeys(names, 0 if given is None else given)  # type: ignore[arg-type]


def _is_kept(given: Start) -> bool:
    return isinstance(given, str) and given.startswith("keep_over_epoch")


def _start(use: CellUse, name: str, given: Start) -> Value:
    if isinstance(given, Value):
        if given.feature.size != use.hidden.size:
            raise UserError(f"The state has {use.hidden.size} features, but the layer for {name} is {given.data}.")
        return ops.rename(given, {given.feature: use.hidden})
    if _is_kept(given) and use.ctx.mode.stepwise is not None:  # a decoder starts each segment afresh
        return ops.fill(0, [use.hidden])
    if _is_kept(given):
        return use.ctx.kept(f"rec/keep_state_{name}", [use.hidden])
    if given == "var":
        return use.parameter(f"initial_{name}", [use.hidden])
    return ops.fill({"zeros": 0, "ones": 1}.get(given, given), [use.hidden])  # type: ignore[arg-type]
