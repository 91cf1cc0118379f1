"""Layers as config code sees them: `self`, its sources, and what `get_layer` gives."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any

from returnn_tf.compat.data import DataView
from returnn_tf.compat.network import NetworkView
from returnn_tf.compat.reading import Run, on_beam
from returnn_tf.compat.search import SearchChoices
from returnn_tf.compat.tf1 import Tensor, tf
from returnn_tf.errors import UserError, suggest
from returnn_tf.graph.value import Beam, Value

if TYPE_CHECKING:
    from returnn_tf.network.context import Context
    from returnn_tf.network.layer import Built


class AnyLayer:
    """What our layers have in common with the classes that a config defines."""

    name: str
    network: NetworkView
    output: DataView
    sources: Sequence[AnyLayer] = ()

    def __repr__(self) -> str:
        return f"<layer {self.name!r}>"

    def add_param(self, param: Tensor, **hints: Any) -> Tensor:
        """Every variable is a parameter already."""
        if hints.get("trainable") is False or hints.get("saveable") is False:
            raise UserError("add_param cannot freeze or hide a variable. Give `trainable` to tf.get_variable.")
        return param

    @contextmanager
    def var_creation_scope(self) -> Iterator[Any]:
        yield tf.compat.v1.get_variable_scope()

    def get_batch_dim(self) -> Tensor:
        batched = [source.output for source in self.sources if source.output.have_batch_axis()]
        return (batched[0] if batched else self.network.extern_data.get_default_input_data()).get_batch_dim()

    def get_search_choices(self) -> SearchChoices | None:
        run = self.network._run
        beam = run.inputs.beam
        return SearchChoices(run, "own beam", beam, beam.scores) if beam else None

    _src_common_search_choices = property(get_search_choices)


class LayerView(AnyLayer):
    """A layer of ours. Its tensors become inputs of the code as they are read."""

    def __init__(
        self, network: NetworkView, name: str, key: Hashable, value: Value | None, built: Built | None = None
    ) -> None:
        self.network, self.name = network, name
        self._key, self._value, self._built = key, value, built
        self._ctx: Context | None = network._scope.compilation.context_of(built) if built else None

    def __getattr__(self, name: str) -> Any:
        """What the layer shows of its work, and its options."""
        ctx = vars(self).get("_ctx")
        if ctx is not None and name in ctx.shown:
            return self._read(name, ctx.shown[name])
        for options in (ctx.definition.layer, ctx.shared) if ctx else ():
            if name in vars(options):
                return getattr(options, name)
        raise AttributeError(f"layer.{name} is not supported.")

    @cached_property
    def output(self) -> DataView:  # type: ignore[override]
        return self.network._run.view(self._key, self._own_value, f"the layer {self.name!r}")

    @cached_property
    def params(self) -> Mapping[str, Tensor]:
        parameters = self._built.parameters if self._built else {}
        return {name: self._read(f"parameter {name}", partial(parameters.__getitem__, name)) for name in parameters}

    @property
    def search_choices(self) -> SearchChoices | None:
        beam = self._value.beam if self._value is not None else self.network._run.inputs.beam
        decided = self._ctx.shown.get("decided_score") if self._ctx else None
        scores = beam.scores if beam else decided() if decided else None
        return None if scores is None else SearchChoices(self.network._run, self._key, beam, scores)

    def get_search_choices(self) -> SearchChoices | None:
        return self.search_choices

    def get_last_hidden_state(self, key: str) -> Tensor:
        states = self._built.last_state if self._built else {}
        if key not in states:
            raise UserError(f"The layer {self.name!r} has no state {key!r}. {suggest(key, states)}")
        return self._read(f"state {key}", states[key])

    def following(self, beam: Beam | None) -> LayerView:
        if self._own_value().beam is beam:
            return self
        return LayerView(self.network, self.name, (self._key, beam), on_beam(beam, self._own_value()), self._built)

    def _own_value(self) -> Value:
        assert self._value is not None
        return self._value

    def _read(self, role: str, find: Callable[[], Value]) -> Tensor:
        return self.network._run.view((self._key, role), find, f"{role} of {self.name!r}").placeholder


def layer_view(network: NetworkView, name: str, key: Hashable, value: Value, built: Built | None) -> Any:
    """A layer whose class is the config's own is an object of that class, with the attributes that it set."""
    view = LayerView(network, name, key, value, built)
    if view._ctx is None or view._ctx.instance is None:
        return view
    instance = copy.copy(view._ctx.instance)
    vars(instance).update(name=name, network=network, output=view.output, params=view.params)
    return instance


def own_view(run: Run, sources: Sequence[Value]) -> LayerView:
    """What config code knows as `self`, still without its output."""
    ctx = run.ctx
    layer = LayerView(NetworkView(run, ctx.scope), ctx.name, "self", None)
    layer._ctx = ctx
    # Sources beyond the layer's own are what the compiler adds.
    known = chain(zip(ctx.source_names, ctx.source_layers, strict=False), repeat(("", None)))
    layer.sources = [
        LayerView(layer.network, name, ("source", i), x, built)
        for i, (x, (name, built)) in enumerate(zip(sources, known, strict=False))
    ]
    return layer
