"""What a layer class is, and what building one gives."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple, TypeVar

from typing_extensions import dataclass_transform

from returnn_tf.graph import ops
from returnn_tf.graph.value import Value
from returnn_tf.network.registry import Registry
from returnn_tf.network.tasks import Task

if TYPE_CHECKING:
    from returnn_tf.network.context import Context
    from returnn_tf.network.scope import Scope

C = TypeVar("C", bound=type)


@dataclass(frozen=True)
class Mode:
    train: bool = False  # dropout and batch statistics are on
    search: bool = False  # choices search, rather than take their targets
    score: bool = False  # a pass that computes the losses: training, dev or the eval task
    stepwise: str | None = None  # the path of a rec layer whose steps a decoder runs, making the choices itself
    foreign_state: bool = False  # what layers keep between batches is written by a decoder, in RASR's layout


class Origin(NamedTuple):
    """Where a value comes from: a layer's path, or "data:KEY"."""

    path: str
    previous: bool = False  # from the step before


@dataclass(frozen=True)
class Built:
    """A layer, as other layers see it."""

    value: Value
    parts: Mapping[str, Callable[[], Built]] = field(default_factory=dict)  # what "LAYER/NAME" reads
    parameters: Mapping[str, Value] = field(default_factory=dict)
    last_state: Mapping[str, Callable[[], Value]] = field(default_factory=dict)  # of a recurrence, after the last frame
    target: str | None = None
    initial: Callable[[], Value] | None = None  # what "prev:LAYER" gives at the first step, if not zeros
    origins: tuple[Origin, ...] = ()


class Layer:
    """A dataclass of typed options, with one `build`.

    An option of type Value (or Built) is the name of a layer in the config, and that layer's result in `build`.
    """

    # "joined": `ctx.input` is the sources, concatenated and with dropout. "separate": there is only `ctx.sources`.
    inputs: ClassVar[Literal["joined", "separate", "none"]] = "joined"
    recurrent: ClassVar[bool] = False  # in training, RETURNN keeps sequences whole for it
    follows_sources: ClassVar[bool] = False  # its type is that of its sources together
    checks_own_options: ClassVar[bool] = False  # it takes any, and finds them in `ctx.definition.given`
    unsupported: ClassVar[Collection[str]] = ()  # RETURNN's options that are refused

    def build(self, ctx: Context) -> Value | Task[Value | None]:
        """A layer that holds other layers is a task, and gives None while their types are not known."""
        raise NotImplementedError

    def unread(self, ctx: Context) -> Collection[str]:
        """The options, "from" included, whose layers are not needed in this mode. They stay names."""
        return ()

    def inner_scope(self, ctx: Context) -> Scope | None:
        """Layers that can be read as "LAYER/NAME" before this one is built."""
        return None

    def inner_names(self, ctx: Context) -> Scope | None:
        """Its layers, if only to tell how their parameters are named."""
        return self.inner_scope(ctx)

    def guess(self, ctx: Context) -> Value | None:
        """A value of the likely type, for a loop in which some inputs have none yet. `ctx.sources` has the others."""
        dim = ctx.declared_dim
        if self.follows_sources and ctx.sources:
            known = replace(ctx.matching, allow_other_features=True).align(ctx.sources)
            like = ops.broadcast(known[0], [x.extent(axis) for x in known for axis in x.data.axes])
            if dim is None or like.data.sparse or (like.data.feature and like.feature.size == dim.size):
                return like
            return ops.fill(0, [*(like.extent(d) for d in like.data.axes if d != like.data.feature), dim])
        return None if dim is None else ops.fill(0, [ctx.batch, dim])


LAYERS: Registry[Layer] = Registry("layer class")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def layer(*names: str) -> Callable[[C], C]:
    """Registers a Layer under the names that a config may give as its "class"."""
    return LAYERS.register(*names)
