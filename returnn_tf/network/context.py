"""What a layer's `build` gets: its inputs, and the means to make axes, parameters, state and random draws."""

from __future__ import annotations

import functools
import re
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from returnn_tf.errors import Place, UserError, blame
from returnn_tf.graph import ops
from returnn_tf.graph.matching import Matching
from returnn_tf.graph.node import apply
from returnn_tf.graph.primitives.layout import Slice
from returnn_tf.graph.primitives.sources import GLOBAL_STEP, SEED, Counter, Kept, Random
from returnn_tf.graph.step import Step
from returnn_tf.graph.value import Extent, Value, bind
from returnn_tf.network import dropout, parameters
from returnn_tf.network.behavior import Change
from returnn_tf.network.enclosing import BRANCH
from returnn_tf.network.initializers import Init, Initializer
from returnn_tf.network.layer import Built, Origin
from returnn_tf.network.record import Receiver, Tap
from returnn_tf.tensor import BATCH, Axes, Data, Dim, find_axes, find_axis
from returnn_tf.tensor.axes import counts_positions
from returnn_tf.tensor.dim import Kind

if TYPE_CHECKING:
    from returnn_tf.network.definition import Definition
    from returnn_tf.network.scope import Scope

T = TypeVar("T")
_STEPS_PER_SEED = 100_003
_NOT_IN_SCOPES = re.compile(r"""[-:(){}&+*'", ]""")


def required(sources: Sequence[T]) -> Sequence[T]:
    if not sources:
        raise UserError("This layer needs an input.", option="from")
    return sources


class Context:
    def __init__(self, scope: Scope, name: str, definition: Definition, place: Place) -> None:
        self.scope, self.name, self.definition, self.place = scope, name, definition, place
        self.path, self.mode, self.shared = scope.path_of(name), scope.mode, definition.shared
        self.config, self.batch = scope.compilation.config, scope.compilation.extern_data.batch
        self.step: Step | None = scope.trace.step if scope.trace else None
        self.matching = Matching(
            stretch_size_one=not self.follows(Change.SIZE_ONE_DOES_NOT_STRETCH),
            merge_declared=not self.follows(Change.DIM_TAGS_STAY_APART),
        )
        # Filled in before `build`.
        self.source_layers: list[Built] = []
        self.targets: list[Value] = []  # whole sequences, even in a loop
        self.lenders: dict[str, Built] = {}
        # Filled in by `build`.
        self.parameters: dict[str, Value] = {}
        self.parts: dict[str, Callable[[], Built]] = {}
        self.last_state: dict[str, Callable[[], Value]] = {}
        self.initial: Callable[[], Value] | None = None
        self.origins: list[Origin] = []  # of what it reads by itself
        self.shown: dict[str, Callable[[], Value]] = {}  # what config code finds on this layer, by name
        self.instance: Any = None  # if its class is a config's own: the object that was made of that
        self._draws = 0

    def follows(self, change: Change) -> bool:
        """Whether the config's behavior_version has that change."""
        return self.scope.compilation.behavior_version >= change

    def refuse_since(self, change: Change, mend: str) -> None:
        if self.follows(change):
            raise UserError(f"From behavior_version {change.value} on, {mend}")

    @property
    def source_names(self) -> tuple[str, ...]:
        if self.definition.sources is not None or self.definition.layer.inputs == "none":
            return self.definition.sources or ()
        return ("data",)

    @property
    def target_names(self) -> tuple[str, ...]:
        target, loss = self.shared.target, self.definition.loss
        if not target and loss is not None and loss.needs_target:
            return (self.scope.compilation.extern_data.default_target,)
        return (target,) if isinstance(target, str) else tuple(target or ())

    @property
    def sources(self) -> list[Value]:
        return [source.value for source in self.source_layers]

    @functools.cached_property
    def input(self) -> Value:
        """The sources, concatenated along their features, with dropout."""
        x = self.join(self.sources)
        if self.shared.in_dim is not None and x.data.sparse is None:
            with blame(option="in_dim"):
                x = ops.view(x, x.data.with_feature(find_axis(x.data, self.shared.in_dim)))
        return dropout.on_input(self, x)

    def join(self, values: Sequence[Value]) -> Value:
        if len(required(values)) == 1:
            return values[0]
        for name, x in zip(self.source_names, values, strict=False):
            if x.data.feature is None:
                raise UserError(
                    f"Sources are joined along their features, but {name!r} is {x.data} and has none. "
                    "Embed labels with a linear layer, or with one_hot.",
                    option="from",
                )
        features = [x.feature for x in values]
        return ops.concat(list(zip(self.align(values, apart=features), features, strict=True)))

    def as_source(self, x: Value) -> Built:
        """x, which is made of the sources, for a layer within this one to read."""
        return Built(x, origins=tuple(origin for source in self.source_layers for origin in source.origins))

    def rows_of(self, x: Value) -> Extent:
        """The batch axis of x. That is the network's, unless x has had its time merged into it."""
        return self.batch if x.data.batch in (None, BATCH) else x.extent(x.data.batch)

    def align(self, values: Sequence[Value], apart: Collection[Dim] = ()) -> list[Value]:
        """Renames the axes that old configs match by size, so that the values broadcast by Dim."""
        names = self.source_names if len(values) == len(self.source_names) else ()
        return self.matching.align(values, names, apart)

    def axes(self, x: Value, description: Axes | None) -> tuple[Dim, ...]:
        parts = description if isinstance(description, (list, tuple)) else [description]
        if any(isinstance(part, int) for part in parts):
            self.refuse_since(
                Change.NO_INTEGER_AXES, f'axes are no numbers. Name {description!r} by "T", "F" or a Dim.'
            )
        if counts_positions(description):
            self.refuse_since(
                Change.NO_AXES_BY_POSITION, f'axes have no order. Name {description!r} by "dim:N" or a Dim.'
            )
        found = find_axes(self._tagged(x.data, description), description)
        self.scope.record.looks_across_time |= any(dim.dynamic for dim in found)
        return found

    def axis(self, x: Value, description: Axes) -> Dim:
        self.axes(x, description)
        return find_axis(self._tagged(x.data, description), description)

    def _tagged(self, data: Data, description: Axes | None) -> Data:
        """For "stag:", RETURNN names an axis after the layer that made it."""
        if "stag" not in str(description):
            return data
        made = {dim: self.scope.compilation.makers.get(dim) for dim in data.own_axes if not dim.declared}
        return data.renamed({dim: replace(dim, name=f"{path}:{dim.name}") for dim, path in made.items() if path})

    def dim(self, role: str, size: int | None = None, kind: Kind = "spatial") -> Dim:
        """An axis of this layer's own. The same role gives the same one."""
        return Dim.keyed((self.path, role), f"{self.path}:{role}", size, kind)

    @property
    def declared_dim(self) -> Dim | None:
        """The features that the shared options or the target ask for."""
        shared = self.shared
        size = shared.n_out
        if size is None and isinstance(shared.out_type, Mapping):
            size = shared.out_type.get("dim") or (shared.out_type.get("shape") or [None])[-1]
        if shared.out_dim is not None or size is not None:
            return shared.out_dim or self.dim("feature", size, "feature")
        classes = self.targets[0].data.classes_or_feature if self.targets else None
        return self.definition.loss.out_dim(classes) if classes and self.definition.loss else classes

    def out_dim(self, default: Dim | None = None) -> Dim:
        if (dim := self.declared_dim or default) is None or dim.dynamic:
            raise UserError("The size of this layer is missing. Give it n_out, out_dim or a target.")
        return dim

    @property
    def parameter_prefix(self) -> str:
        name = self.shared.name_scope
        if name is None:
            name = "" if self.name.startswith(BRANCH) else _NOT_IN_SCOPES.sub("__", self.name)
        prefix = name[1:] if name.startswith("/") else self.scope.parameter_prefix + name
        return f"{prefix.rstrip('/')}/".lstrip("/")

    def parameter(
        self,
        name: str,
        dims: Sequence[Dim],
        init: Init | Initializer = 0.0,
        *,
        trainable: bool = True,
        dtype: str = "float32",
    ) -> Value:
        """The parameter LAYER/NAME. Should two of its axes be one Dim, the first becomes a copy."""
        dims = [dim.copy(f"axis{i}") if dim in dims[i + 1 :] else dim for i, dim in enumerate(dims)]
        return parameters.declare(self, name, Data.of(dims, dtype), init, trainable)

    def assign(self, name: str, value: Value) -> None:
        """Gives the parameter LAYER/NAME a new value, after this batch."""
        parameters.assign(self, name, value)

    def kept(self, name: str, dims: Sequence[Dim]) -> Value:
        """[B, dims]: what `keep` was given in the batch before. Zeros in the first, and for rows that it lacked."""
        rows = self.dim(f"{name} rows")
        wire = apply(Kept(Data((rows, *dims), feature=dims[-1]), self.parameter_prefix + name))
        return bind(Slice(rows, BATCH), Value(wire), self.batch.size, new=[self.batch])

    def keep(self, name: str, value: Value) -> None:
        if value.beam is not None:
            raise UserError("State under a beam cannot be kept for the next batch.")
        self.scope.record.kept[self.parameter_prefix + name] = value

    def tap(self, values: Mapping[str, Value], open_receiver: Callable[[], AbstractContextManager[Receiver]]) -> None:
        """Hands the values to Python after each batch, cut into sequences. In a loop, they are stacked first."""
        self.scope.record.taps.append(Tap(values, open_receiver))

    def expose(self, name: str, value: Value) -> None:
        """Lets other layers read the value as "LAYER/NAME"."""
        self.parts[name] = functools.partial(Built, value)

    def pass_on(self, inner: Built | None) -> Value | None:
        """For a layer whose result is that of a layer inside it."""
        if inner is None:
            return None
        self.initial = inner.initial
        self.origins += inner.origins
        self.last_state.update(inner.last_state)
        return inner.value

    def state(self, role: str, initial: Value) -> Value:
        """In a loop: what `update` was given at the step before."""
        assert self.step is not None
        return self.step.state((self.path, role), initial)

    def update(self, role: str, value: Value) -> None:
        assert self.step is not None
        self.step.update((self.path, role), value, self.scope.gate)

    @functools.cached_property
    def position(self) -> Value:
        """In a loop: how many steps this layer has done. Under a mask, those are not all the loop's."""
        assert self.step is not None
        if self.scope.gate is None:
            return self.step.index
        done = self.state("position", ops.constant(0))
        self.update("position", done + 1)
        return done

    def history(self, role: str, x: Value, past: Dim, before: Dim | None = None) -> Value:
        """In a loop: x of all steps so far, masked or not, along `past`. That axis lies before the one in `before`."""
        assert self.step is not None
        return self.step.history((self.path, role), x, past, before)

    @property
    def global_step(self) -> Value:
        return Value(apply(Counter(Data((), "int64"), GLOBAL_STEP)))

    def random(
        self,
        extents: Sequence[Extent | Dim],
        distribution: Literal["uniform", "normal", "truncated_normal"] = "uniform",
        *,
        each_step: bool = True,
        role: str | None = None,
        step: Value | None = None,
    ) -> Value:
        """Standard draws, which follow from random_seed, the batch's number and the layer.

        A layer that runs a loop of its own gives the index of its step, and a role for each of its draws.
        """
        seed = Value(apply(Counter(Data((), "int64"), SEED)))
        for index in (self.step.index if each_step and self.step else None, step):
            if index is not None:
                seed = seed * _STEPS_PER_SEED + ops.cast(replace(index, live=()), "int64")
        self._draws += 1
        new = [Extent.of(extent) for extent in extents]
        op = Random(tuple(e.dim for e in new), distribution, zlib.crc32(f"{self.path}#{role or self._draws}".encode()))
        return bind(op, seed, *(extent.size for extent in new), new=new)

    def dropout(self, x: Value, rate: float, dims: Sequence[Dim], *, each_step: bool = True) -> Value:
        """In training, drops that share of x. The mask varies along `dims`."""
        return dropout.drop(self, x, rate, dims, each_step) if self.mode.train else x

    def branch(self, option: str, given: Mapping[str, Any], **changes: Any) -> tuple[Scope, str]:
        """A scope for the single layer in an option, and its name there. It adds no level to any name."""
        name = BRANCH + option
        return self.scope.child(self, option, {name: given}, transparent=True, **changes), name
