"""What building layers leaves behind, besides their values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from returnn_tf.errors import Place, UserError
from returnn_tf.graph.value import Value
from returnn_tf.network.initializers import Initializer
from returnn_tf.network.layer import Built, Origin
from returnn_tf.network.loss import LossUse


@dataclass(frozen=True)
class ParameterInfo:
    name: str
    value: Value
    initializer: Initializer
    trainable: bool
    place: Place
    borrowed: bool  # by reuse_params: its owner decides on all but the shape
    l2: float
    updater_opts: Mapping[str, Any]
    saved: bool = True  # in checkpoints
    restore: Literal["always", "if stored", "never"] = "always"  # from the model's checkpoint, or else initialised

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(int, self.value.dims))


@dataclass(frozen=True)
class Traced:
    """A layer, for people to look at. In a loop, its value is that of one step."""

    class_name: str
    value: Value
    reads: tuple[Origin, ...]
    loop: str | None  # the path of the rec layer around it
    parameters: tuple[str, ...]  # their names in the checkpoint
    place: Place


# Gets a batch's tags, and for each name an array for each sequence.
Receiver = Callable[[Sequence[str], Mapping[str, Sequence[np.ndarray]]], None]


@dataclass(frozen=True)
class Tap:
    """Values that go to Python after each batch. `open` is entered once for each pass over a dataset."""

    values: Mapping[str, Value]
    open: Callable[[], AbstractContextManager[Receiver]]


@dataclass
class Record:
    """One for the network, and one for each trace of a loop's step. The last trace's joins that around it."""

    layers: dict[str, Built] = field(default_factory=dict)  # by path
    traced: dict[str, Traced] = field(default_factory=dict)  # by path, with the layers of loops
    parameters: dict[str, ParameterInfo] = field(default_factory=dict)
    losses: list[LossUse] = field(default_factory=list)
    assignments: dict[str, Value] = field(default_factory=dict)  # parameter -> its value after this batch
    kept: dict[str, Value] = field(default_factory=dict)  # name of a Kept node -> its value in the next batch
    taps: list[Tap] = field(default_factory=list)
    looks_across_time: bool = False

    def declare(self, info: ParameterInfo) -> None:
        known = self.parameters.setdefault(info.name, info)
        if known.shape != info.shape:
            raise UserError(
                f"The parameter {info.name} needs the shape {info.shape} here, "
                f"but {known.shape} in {known.place.label}, which shares it.",
                place=info.place,
            )
        if known.borrowed and not info.borrowed:
            self.parameters[info.name] = info

    def take_declarations(self, inner: Record) -> None:
        """All of an inner record that holds as it is, however often the inner layers run."""
        for info in inner.parameters.values():
            self.declare(info)
        self.traced.update(inner.traced)
        self.looks_across_time |= inner.looks_across_time
