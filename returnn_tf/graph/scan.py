"""A loop over a sequence, for a step that is a plain function."""

from __future__ import annotations

from collections.abc import Callable

from returnn_tf.graph.loop import FinishedLoop
from returnn_tf.graph.step import LoopShape, LoopTypes, Step
from returnn_tf.graph.value import Extent, Value
from returnn_tf.tensor import Dim

State = dict[str, Value]


def scan(
    function: Callable[[Value, State, Value], tuple[Value, State]],
    x: Value,
    time: Dim,
    initial: State,
    steps: Dim,
    batch: Extent,
    *,
    reverse: bool = False,
) -> tuple[Value, State]:
    """The function gets a frame, the state and the step's index.

    Returns the stacked outputs and the last state. The state keeps its sizes, and may gain axes of x.
    """
    frames, types = x.extent(time), LoopTypes()
    while True:
        step = Step(LoopShape(steps, batch, frames.counts, frames, time, open_ended=False, reverse=reverse), types)
        old = {key: step.state(key, initial[key]) for key in initial}
        y, state = function(step.frame(x, time, "The input"), old, step.index)
        for key, value in state.items():
            step.update(key, value)
        if not step.settle():
            break
    loop = FinishedLoop(step, [y], include_eos=False, may_move_work=True)
    return loop.stack(y), {key: loop.last(key) for key in initial}
