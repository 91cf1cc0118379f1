"""A dict of layers, and what each name means within it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame, suggest
from returnn_tf.graph.value import Value
from returnn_tf.network.building import build_layer
from returnn_tf.network.context import Context
from returnn_tf.network.definition import Definition, define
from returnn_tf.network.extern_data import ExternData
from returnn_tf.network.layer import Built, Mode
from returnn_tf.network.record import Record
from returnn_tf.network.tasks import Task

if TYPE_CHECKING:
    from returnn_tf.network.unit import Trace

Lookup = Task[Built | None]  # None: its type is not known in this trace of a loop


@dataclass
class Compilation:
    """What all scopes of one network share."""

    config: Config
    extern_data: ExternData
    behavior_version: int
    definitions: dict[tuple[str, ...], Definition] = field(default_factory=dict)
    under_way: dict[tuple[Scope, str], None] = field(default_factory=dict)  # each waits for the next


@dataclass(eq=False)
class Scope:
    compilation: Compilation
    layers: Mapping[str, Any]
    mode: Mode
    record: Record
    agenda: list[Callable[[], Task[Any]]]  # what must be built, whether or not something reads it
    parent: Scope | None = None
    keys: tuple[str, ...] = ("network",)  # that lead to `layers` in the config
    path: str = ""  # these three go before a layer's name: in messages, in scores, and in parameters' names
    score_prefix: str = ""
    parameter_prefix: str = ""
    owner: Context | None = None
    trace: Trace | None = None  # of the innermost loop around it
    gate: Value | None = None  # where this is false, its layers keep their state
    own_data: Callable[[str | None], Lookup | None] = lambda _: None  # "data" and "data:KEY", if not the parent's
    transparent: bool = False  # its layers see the names of the parent as their own

    def __post_init__(self) -> None:
        self.built: dict[str, Built | None] = {}
        self._inner: dict[str, Scope | None] = {}

    def child(self, owner: Context, option: str, layers: Mapping[str, Any], **changes: Any) -> Scope:
        """The scope of the layers in one of the owner's options."""
        defaults = {
            "keys": (*owner.place.keys, option),
            "path": f"{owner.path}/",
            "score_prefix": f"{self.score_prefix}{owner.name}/" if owner.name.isprintable() else self.score_prefix,
            "parameter_prefix": owner.parameter_prefix,
            "own_data": lambda _: None,
            "transparent": False,
        }
        return replace(self, layers=layers, parent=self, owner=owner, **defaults | changes)

    def place(self, name: str) -> Place:
        given = self.layers[name]
        kind = f" (class {given['class']})" if isinstance(given, Mapping) and "class" in given else ""
        return Place(f"layer {self.path_of(name)!r}{kind}", (*self.keys, name) if name.isprintable() else self.keys)

    def path_of(self, name: str) -> str:
        return self.path + name.strip("\0")

    def context(self, name: str) -> Context:
        place, known = self.place(name), self.compilation.definitions
        if place.keys not in known or known[place.keys].given is not self.layers[name]:
            with blame(place):
                known[place.keys] = define(self.layers[name])
        return Context(self, name, known[place.keys], place)

    def roots(self) -> Iterator[str]:
        """The layers that are built for their own sake."""
        for name, given in self.layers.items():
            if not isinstance(name, str):
                raise UserError(f"A layer's name is a string, but one is {name!r}.")
            if name.startswith(("#", "extra.")) or not isinstance(given, Mapping):
                continue
            if (given.get("only_on_search") and not self.mode.search) or (
                given.get("only_on_eval") and self.mode.train
            ):
                continue
            reasons = ("loss", "is_output_layer", "need_last", "register_as_extern_data")
            if name == "output" or any(given.get(reason) for reason in reasons):
                yield name

    def work_off_agenda(self) -> Task[None]:
        for task in self.agenda:  # which may grow meanwhile
            yield task()

    def demand(self, names: Iterable[str]) -> None:
        self.agenda.extend(functools.partial(self.lookup, name) for name in names)

    def postpone(self, error: UserError, place: Place) -> None:
        """In a loop the types may still be guesses, so an error counts only if it is there once they are settled."""
        error.place = error.place or place
        if self.trace is None:
            raise error
        self.trace.errors.append(error)

    def lookup(self, name: str) -> Lookup:
        """What a name means here. A layer is built when it is first asked for."""
        if name not in self.built:
            self.built[name] = yield self._resolve(name)
        return self.built[name]

    def home_of(self, name: str) -> tuple[Scope, str]:
        """The scope in which a name has no more "base:" before it, and the rest of the name."""
        scope = self
        while name not in scope.layers and (scope.transparent or name.startswith("base:")):
            if scope.transparent and (name == "data" or name.startswith("data:")):
                break
            if scope.parent is None:
                raise UserError(f'{name!r} names a layer outside the network. Remove "base:".')
            scope, name = scope.parent, name if scope.transparent else name.removeprefix("base:")
        return scope, name

    def parameter_prefix_of(self, name: str) -> str:
        """How the parameters of a layer are named. It need not be built yet, and may even read the one that asks."""
        home, name = self.home_of(name)
        head, _, rest = (name, "", "") if name in home.layers else name.partition("/")
        if head not in home.layers:
            raise UserError(f"There is no layer {name!r}. {home._advice(name)}")
        ctx = home.context(head)
        if rest:
            inner = ctx.definition.layer.inner_names(ctx)
            if inner is None:
                raise UserError(f"The layer {head!r} holds no other layers, so there is no {name!r}.")
            return inner.parameter_prefix_of(rest)
        lender = ctx.shared.reuse_params
        return home.parameter_prefix_of(lender) if isinstance(lender, str) and lender != name else ctx.parameter_prefix

    def inner_scope(self, name: str) -> Scope | None:
        if name not in self._inner:
            ctx = self.context(name)
            with blame(ctx.place):
                self._inner[name] = inner = ctx.definition.layer.inner_scope(ctx)
            if inner is not None:
                inner.demand(root for root in inner.roots() if root != "output")
        return self._inner[name]

    def _resolve(self, name: str) -> Lookup:
        home, name = self.home_of(name)
        if home is not self:
            return (yield home.lookup(name))
        if name in self.layers:
            return (yield self._build(name))
        if name == "data" or name.startswith("data:"):
            return (yield self.data(name[5:] or None))
        if name == ":i" or name.startswith("prev:"):
            if self.trace is None:
                raise UserError(
                    f"{name!r} has a meaning only in the unit of a rec layer: prev: and :i are about its steps."
                )
            return Built(self.trace.step.index) if name == ":i" else self.trace.previous(*self.home_of(name[5:]))
        head, slash, rest = name.partition("/")
        if slash and head in self.layers:
            return (yield self._part(head, rest))
        if name.startswith("extra.") and self.parent is not None:
            return (yield self.parent.lookup(name))
        raise UserError(f"There is no layer {name!r}. {self._advice(name)}")

    def _build(self, name: str) -> Lookup:
        under_way = self.compilation.under_way
        if (self, name) in under_way:
            waiting = list(under_way)
            cycle = [scope.path_of(other) for scope, other in waiting[waiting.index((self, name)) :]]
            shown = cycle if len(cycle) < 12 else [*cycle[:5], "...", *cycle[-5:]]
            mend = 'Read one of them with "prev:"' + ("." if self.trace else ", in the unit of a rec layer.")
            raise UserError(f"The layers form a cycle: {' <- '.join([*shown, cycle[0]])}. {mend}")
        under_way[self, name] = None
        try:
            built: Built | None = yield build_layer(self.context(name))
            if built is not None:
                self.record.layers[self.path_of(name)] = built
            return built
        finally:
            del under_way[self, name]

    def data(self, key: str | None) -> Lookup:
        if (own := self.own_data(key)) is not None:
            return (yield own)
        for name, given in self.layers.items():
            if key and isinstance(given, Mapping) and given.get("register_as_extern_data") == key:
                return (yield self.lookup(name))
        if self.parent is None:
            extern_data = self.compilation.extern_data
            return Built(extern_data.value(key or extern_data.default_input), target=key)
        outer: Built | None = yield self.parent.data(key)
        if outer is None or self.trace is None or self.trace is self.parent.trace:
            return outer
        return self.trace.frame(outer, f"data:{key}")

    def _part(self, head: str, rest: str) -> Lookup:
        if (inner := self.inner_scope(head)) is not None:
            return (yield inner.lookup(rest))
        whole: Built | None = yield self.lookup(head)
        if whole is None or (self.trace and (self, head) in self.trace.unresolved):
            return None
        if rest not in whole.parts:
            hint = " In a rec layer, only what is needed is built: set is_output_layer on it."
            raise UserError(
                f"The layer {head!r} has no part {rest!r}. {suggest(rest, whole.parts)}{hint * bool(whole.parts)}"
            )
        return whole.parts[rest]()

    def _advice(self, name: str) -> str:
        scope, prefix = self, ""
        while scope.parent is not None:
            scope, prefix = scope.parent, prefix if scope.transparent else f"base:{prefix}"
            if name in scope.layers:
                return f"There is one further out: write {prefix + name!r}."
        return suggest(name, [other for other in self.layers if other.isprintable()])
