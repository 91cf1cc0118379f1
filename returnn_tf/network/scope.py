"""A dict of layers, and what each name means within it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from returnn_tf.config import Config
from returnn_tf.errors import Place, UserError, blame, suggest
from returnn_tf.graph.value import Value
from returnn_tf.network import tasks
from returnn_tf.network.building import build_layer
from returnn_tf.network.context import Context
from returnn_tf.network.definition import Definition, define, is_off
from returnn_tf.network.enclosing import BRANCH
from returnn_tf.network.extern_data import ExternData
from returnn_tf.network.layer import Built, Mode, Origin
from returnn_tf.network.record import Record
from returnn_tf.network.tasks import Task
from returnn_tf.tensor import Dim

if TYPE_CHECKING:
    from returnn_tf.network.unit import Trace
    from returnn_tf.network.whole_sequences import AllSteps

Lookup = Task[Built | None]  # None: its type is not known in this trace of a loop

SEARCH_NET = "extra.search"


@dataclass
class Compilation:
    """What all scopes of one network share."""

    config: Config
    extern_data: ExternData
    behavior_version: int
    definitions: dict[tuple[str, ...], Definition] = field(default_factory=dict)
    makers: dict[Dim, str] = field(default_factory=dict)  # the layer that made each axis, which "stag:" can name
    under_way: dict[tuple[Scope, str], None] = field(default_factory=dict)  # each waits for the next
    contexts: dict[str, Context] = field(default_factory=dict)  # by path

    def context_of(self, built: Built) -> Context | None:
        """That of the layer that made it. A stream has none."""
        return self.contexts.get(built.origins[0].path) if len(built.origins) == 1 else None


class Cycle(UserError):
    """Layers that wait for one another."""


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
    all_steps: AllSteps | None = None  # in place of a trace, in a unit that is built on whole sequences
    gate: Value | None = None  # where this is false, its layers keep their state
    own_data: Callable[[str | None], Lookup | None] = lambda _: None  # "data" and "data:KEY", if not the parent's
    transparent: bool = False  # its layers see the names of the parent as their own
    on_entry: Callable[[Built], Built] | None = None  # is applied to what its layers read from outside

    def __post_init__(self) -> None:
        self.built: dict[str, Built | None] = {}
        self._inner: dict[str, Scope | None] = {}
        self._extra_nets: dict[str, Scope] = {}

    @functools.cached_property
    def _registered(self) -> dict[str, str]:
        """The layers that stand for streams, by their keys."""
        dicts = ((name, given) for name, given in self.layers.items() if isinstance(given, Mapping))
        return {key: name for name, given in dicts if isinstance(key := given.get("register_as_extern_data"), str)}

    def child(self, owner: Context, option: str, layers: Mapping[str, Any], **changes: Any) -> Scope:
        """The scope of the layers in one of the owner's options."""
        defaults: dict[str, Any] = {
            "keys": (*owner.place.keys, option),
            "path": f"{owner.path}/",
            "score_prefix": self.score_prefix + ("" if owner.name.startswith(BRANCH) else f"{owner.name}/"),
            "parameter_prefix": owner.parameter_prefix,
            "own_data": lambda _: None,
            "transparent": False,
            "on_entry": None,
        }
        return replace(self, layers=layers, parent=self, owner=owner, **defaults | changes)

    def place(self, name: str) -> Place:
        given = self.layers[name]
        kind = f" (class {given['class']})" if isinstance(given, Mapping) and "class" in given else ""
        keys = self.keys if name.startswith(BRANCH) else (*self.keys, name)
        return Place(f"layer {self.path_of(name)!r}{kind}", keys)

    def path_of(self, name: str) -> str:
        return self.path + name.removeprefix(BRANCH)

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
            on = {option for option, value in given.items() if not is_off(value)}
            if ("only_on_search" in on and not self.mode.search) or ("only_on_eval" in on and self.mode.train):
                continue
            if name == "output" or on & {"loss", "is_output_layer", "need_last", "register_as_extern_data"}:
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

    def lookup_now(self, name: str) -> Built:
        """For config code, which cannot yield. In a loop, the error has the step traced again."""
        if (built := tasks.run(self.lookup(name))) is None:
            raise UserError(f"Nothing tells the type of {name!r}. Give that layer n_out or out_type.")
        return built

    def home_of(self, name: str) -> tuple[Scope, str]:
        """The scope in which a name has no more "base:" before it, and the rest of the name."""
        scope = self
        while not scope._has(name) and (scope.transparent or name.startswith("base:")):
            if scope.transparent and (name == "data" or name.startswith("data:")):
                break
            if scope.parent is None:
                raise UserError(f'{name!r} names a layer outside the network. Remove "base:".')
            scope, name = scope.parent, name if scope.transparent else name.removeprefix("base:")
        return scope, name

    def _has(self, name: str) -> bool:
        """Whether that is one of its layers, or a part of one."""
        return name in self.layers or name.partition("/")[0] in self.layers

    def inner_scope(self, name: str) -> Scope | None:
        if name not in self._inner:
            ctx = self.context(name)
            with blame(ctx.place):
                self._inner[name] = inner = ctx.definition.layer.inner_scope(ctx)
            if inner is not None:
                inner.demand(root for root in inner.roots() if root != "output")
        return self._inner[name]

    def _resolve(self, name: str) -> Lookup:
        if name.startswith("extra.") and ":" in name:
            return (yield self._extra(*name.split(":", 1)))
        if self.home_of(name)[0] is not self:
            assert self.parent is not None
            return self._entering((yield self.parent.lookup(name if self.transparent else name.removeprefix("base:"))))
        if name in self.layers:
            return (yield self._build(name))
        if name == "data" or name.startswith("data:"):
            return (yield self.data(name[5:] or None))
        if name == ":i" or name.startswith("prev:"):
            if self.trace is None and self.all_steps is not None:
                return self.all_steps.index if name == ":i" else (yield self.all_steps.previous(self, name[5:]))
            if self.trace is None:
                raise UserError(
                    f"{name!r} has a meaning only in the unit of a rec layer: prev: and :i are about its steps."
                )
            return Built(self.trace.step.index) if name == ":i" else self._previous(self.trace, name[5:])
        head, slash, rest = name.partition("/")
        if slash and head in self.layers:
            return (yield self._part(head, rest))
        raise UserError(f"There is no layer {name!r}. {self._advice(name)}")

    def _previous(self, trace: Trace, name: str) -> Built | None:
        home, name = self.home_of(name)
        if not (home._has(name) or name.startswith(("data", ":i", "prev:"))):
            raise UserError(f"There is no layer {name!r}. {home._advice(name)}")
        return trace.previous(home, name)

    def _build(self, name: str) -> Lookup:
        under_way = self.compilation.under_way
        if (self, name) in under_way:
            waiting = list(under_way)
            cycle = [scope.path_of(other) for scope, other in waiting[waiting.index((self, name)) :]]
            shown = cycle if len(cycle) < 12 else [*cycle[:5], "...", *cycle[-5:]]
            mend = 'Read one of them with "prev:"' + ("." if self.trace else ", in the unit of a rec layer.")
            raise Cycle(f"The layers form a cycle: {' <- '.join([*shown, cycle[0]])}. {mend}")
        under_way[self, name] = None
        try:
            ctx = self.compilation.contexts[self.path_of(name)] = self.context(name)
            built: Built | None = yield build_layer(ctx)
            if built is not None:
                self.record.layers[self.path_of(name)] = built
            return built
        finally:
            del under_way[self, name]

    def data(self, key: str | None) -> Lookup:
        if (own := self.own_data(key)) is not None:
            return (yield own)
        if key in self._registered:
            return (yield self.lookup(self._registered[key]))
        if self.parent is None:
            extern_data = self.compilation.extern_data
            name = key or extern_data.default_input
            return Built(extern_data.value(name), target=key, origins=(Origin(f"data:{name}"),))
        outer: Built | None = yield self.parent.data(key)
        if outer is None or self.trace is None or self.trace is self.parent.trace:
            return self._entering(outer)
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
        part = whole.parts[rest]()
        return part if part.origins else replace(part, origins=whole.origins)

    def _entering(self, outer: Built | None) -> Built | None:
        return self.on_entry(outer) if outer and self.on_entry else outer

    def _extra(self, net: str, name: str) -> Lookup:
        root = self
        while root.parent is not None:
            root = root.parent
        extra = root.extra_net(net)
        if not extra._has(name) and root._has(name):
            head = name if name in root.layers else name.partition("/")[0]
            extra.layers = {**extra.layers, head: root.layers[head]}
        return (yield extra.lookup(name))

    def extra_net(self, net: str) -> Scope:
        """The layers "NET:NAME". They have the parameters of NAME, and search if NET is "extra.search"."""
        if net not in self._extra_nets:
            own = {
                name.removeprefix(f"{net}:"): given for name, given in self.layers.items() if name.startswith(f"{net}:")
            }
            mode = replace(self.mode, search=self.mode.search or "search" in net.split("."))
            layers = {name: self.layers[name] for name in self._searched_in_training() if net == SEARCH_NET} | own
            self._extra_nets[net] = replace(
                self, layers=layers, parent=self, mode=mode, transparent=True, path=f"{net}:"
            )
        return self._extra_nets[net]

    def demand_extra_nets(self) -> None:
        nets = [name.partition(":")[0] for name in self.layers if name.startswith("extra.") and ":" in name]
        for net in dict.fromkeys([*nets, SEARCH_NET]):
            extra = self.extra_net(net)
            extra.demand(name for name in extra.roots() if name != "output")

    def _searched_in_training(self) -> list[str]:
        """The layers that passes with losses build a second time, in search mode."""
        listed = self.compilation.config.list("search_train_network_layers") if self.mode.score else []
        for name in set(listed) - self.layers.keys():
            message = f"There is no layer {name!r}. {suggest(name, self.layers)}"
            raise UserError(message, place=Place.setting("search_train_network_layers"))
        return listed

    def _advice(self, name: str) -> str:
        scope, prefix = self, ""
        while scope.parent is not None:
            scope, prefix = scope.parent, prefix if scope.transparent else f"base:{prefix}"
            if name in scope.layers:
                return f"There is one further out: write {prefix + name!r}."
        return suggest(name, [other for other in self.layers if not other.startswith(BRANCH)])
