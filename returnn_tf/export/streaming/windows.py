"""The stretches of a time axis that one call works on, and the state that holds what lies before them."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace

from returnn_tf.export.portable.function import STATE, identifier
from returnn_tf.export.streaming.counts import FRAMES, Count, count, fixed
from returnn_tf.graph import ops
from returnn_tf.graph.node import Primitive, Wire, apply
from returnn_tf.graph.primitives.arithmetic import Reduce
from returnn_tf.graph.primitives.layout import Broadcast, Concat, Gather, Rename, View
from returnn_tf.graph.primitives.outside import Given
from returnn_tf.graph.primitives.sources import Positions, SizeOf
from returnn_tf.graph.value import Extent, Value, constant
from returnn_tf.tensor import BATCH, Data, Dim


def dense(wire: Wire) -> Value:
    """As a value that knows no lengths, so that ops add no masks."""
    dynamic = [dim for dim in wire.data.dims if dim.dynamic]
    return Value(wire, {dim: Extent(dim, Value(apply(SizeOf(dim), wire))) for dim in dynamic})


def run(op: Primitive, *operands: Value) -> Value:
    return dense(apply(op, *(x.wire for x in operands)))


def renamed(x: Value, old: Dim, new: Dim) -> Value:
    return x if old == new else run(Rename(((old, new),)), x)


def largest(x: Value, at_least: int) -> Value:
    return ops.maximum(run(Reduce("max", x.dims), x) if x.dims else x, at_least)


@dataclass(frozen=True, eq=False)
class Window:
    """For each row, the positions from `begin` of its frames before the call, up to `end` of those after it.

    A tensor holds them from its start, padded to `size`. That is at least 1, as some ops refuse an empty axis.
    """

    begin: Count
    end: Count
    size: Value


class Clock:
    """How far each row has come, and all other state. A row of zeros is the state before the first frame."""

    def __init__(self, lengths: Wire) -> None:
        self.next_state: dict[str, Wire] = {}
        self.rows = run(SizeOf(BATCH), dense(lengths))
        name, before = self.state("frames", Data((BATCH,), "int32"))
        self._before, self._after = {FRAMES: before}, {FRAMES: before + dense(lengths)}
        self.update(name, self._after[FRAMES])
        self._windows: dict[Hashable, Window] = {}
        self._histories: dict[Hashable, Value] = {}

    def before(self, number: Count) -> Value:
        return _evaluate(number, self._before)

    def after(self, number: Count) -> Value:
        return _evaluate(number, self._after)

    def state(self, role: str, like: Data, first: Dim | None = None) -> tuple[str, Value]:
        """A new input, with the axes batch, `first` and the others. Returns its name too."""
        name = stem = STATE + identifier(role)
        for number in range(2, len(self.next_state) + 2):
            name = f"{stem}_{number}" if name in self.next_state else name
        dims = (BATCH, *([first] if first else []), *like.without(BATCH).dims)
        self.next_state[name] = apply(Given(Data(dims, like.dtype), name))
        return name, dense(self.next_state[name])

    def update(self, name: str, x: Value) -> None:
        self.next_state[name] = apply(View(self.next_state[name].data), self.for_each_row(x).wire)

    def for_each_row(self, x: Value) -> Value:
        return x if BATCH in x.dims else run(Broadcast((BATCH,)), x, self.rows)

    def newly(self, ready: Count) -> Window:
        """The positions that become final in this call."""
        return self._between(ready, ready)

    def up_to(self, end: Count) -> Window:
        return self._between(fixed(0), end)

    def _between(self, begin: Count, end: Count) -> Window:
        if (begin, end) not in self._windows:
            self._windows[begin, end] = Window(begin, end, largest(self.after(end) - self.before(begin), 1))
        return self._windows[begin, end]

    def reach(self, window: Window, step: int, low: int, high: int, *, from_zero: bool = False) -> Window:
        """What is read if each position p of the window reads those from p * step + low to p * step + high."""
        if (step, low, high) == (1, 0, 0):
            return window
        if (key := (window, step, low, high, from_zero)) not in self._windows:
            begin, end = window.begin * step + low, (window.end - 1) * step + (high + 1)
            size = (window.size - 1) * step + (high - low + 1)
            self._windows[key] = Window(count("maximum", begin, 0) if from_zero else begin, end, size)
        return self._windows[key]

    def lengths(self, window: Window) -> Value:
        return self.after(window.end) - self.before(window.begin)

    def positions(self, window: Window, dim: Dim) -> Value:
        """Counted from the start of the sequence."""
        return run(Positions(dim), window.size) + self.before(window.begin)

    def is_real(self, window: Window, dim: Dim) -> Value:
        return run(Positions(dim), window.size) < self.lengths(window)

    def recall(self, new: Value, dim: Dim, ready: Count, window: Window, role: str) -> Value:
        """A flow in any window, given its `newly` final positions. Those that are not final give 0."""
        depth = (ready - count("maximum", window.begin, 0)).bound
        places, kept = self.positions(window, dim), dim.copy("kept")
        if (key := (new.wire, depth)) not in self._histories:
            new = renamed(self.for_each_row(new), dim, dim.copy("new"))
            self._histories[key] = self._history(new, dim.copy("new"), kept, ready, depth, role)
        history = self._histories[key]
        if depth is None and window is self.up_to(ready):
            return renamed(history, kept, dim)
        index = places if depth is None else places - self.before(ready) + max(depth, 0)
        return _or_zero((places >= 0) & (places < self.after(ready)), take(history, kept, index))

    def _history(self, new: Value, dim: Dim, out: Dim, ready: Count, depth: int | None, role: str) -> Value:
        """The `depth` last positions of earlier calls and then the new ones, or without a depth all so far."""
        if depth is not None and depth <= 0:
            return renamed(new, dim, out)
        past, both = Dim.keyed(("past", dim, depth), "past", depth), dim.copy("both")
        name, old = self.state(role, new.data.without(dim), past)
        joined = run(Concat((past, dim), both), old, new)
        if depth is not None:
            self.update(name, take(joined, both, ops.positions(past) + self.lengths(self.newly(ready))))
            return renamed(joined, both, out)
        places, first_new = self.positions(self.up_to(ready), out), self.before(ready)
        index = ops.where(places < first_new, places, places - first_new + run(SizeOf(past), old))
        whole = _or_zero(places < self.after(ready), take(joined, both, index))
        self.update(name, renamed(whole, out, past))
        return whole


def take(x: Value, dim: Dim, index: Value) -> Value:
    """An index outside the axis, as padding may have, gives the nearest entry."""
    numbers = dense(apply(View(replace(index.data, sparse=None)), index.wire))
    return run(Gather(dim), x, ops.maximum(ops.minimum(numbers, run(SizeOf(dim), x) - 1), 0))


def _or_zero(condition: Value, x: Value) -> Value:
    return ops.where(condition, x, constant(0, dtype=x.dtype))


def _evaluate(number: Count, known: dict[Count, Value]) -> Value:
    if number not in known:
        if (number.table == number.table[0]).all():
            known[number] = constant(number.table[0].item())
        else:
            operands = [_evaluate(operand, known) for operand in number.operands]
            is_choice = number.function == "where"
            known[number] = ops.where(*operands) if is_choice else ops.elementwise(number.function, *operands)
    return known[number]
