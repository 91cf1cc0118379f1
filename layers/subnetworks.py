"""Layers that hold other layers."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from returnn_tf.errors import UserError, blame
from returnn_tf.graph.value import Value
from returnn_tf.network import Context, Layer, layer
from returnn_tf.network.preloading import Preloads
from returnn_tf.network.scope import Lookup, Scope
from returnn_tf.network.tasks import Task


@layer("subnetwork")
class Subnetwork(Layer, Preloads):
    """A dict of layers, whose "output" is the result. Other layers read its layers as "NAME/LAYER".

    Inside, "data" is the input and "base:LAYER" a layer from outside.

    Example: {
        "class": "subnetwork",
        "from": "data",
        "subnetwork": {"output": {"class": "linear", "from": "data", "n_out": 3}},
    }
    """

    subnetwork: Mapping[str, Any]
    concat_sources: bool = True
    """If off, the sources are "data:0", "data:1", ..."""

    def unread(self, ctx: Context) -> Collection[str]:
        return ["from"]  # until an inner layer reads them

    def inner_scope(self, ctx: Context) -> Scope:
        def own_data(key: str | None) -> Lookup | None:
            names = ctx.source_names
            if key in (None, "data") and names:
                return _input(ctx, names if self.concat_sources else names[:1])
            if key and not self.concat_sources and key.isdigit() and int(key) < len(names):
                return _input(ctx, [names[int(key)]])
            return _input(ctx, [key]) if key and not self.concat_sources and key in names else None

        return ctx.scope.child(ctx, "subnetwork", self.subnetwork, own_data=own_data)

    def build(self, ctx: Context) -> Task[Value | None]:
        inner = ctx.scope.inner_scope(ctx.name)
        if inner is None or "output" not in self.subnetwork:
            raise UserError('A subnetwork needs a layer named "output".', option="subnetwork")
        return ctx.pass_on((yield inner.lookup("output")))


def _input(ctx: Context, names: Sequence[str]) -> Lookup:
    reader = ctx.scope.context(ctx.name)
    with blame(ctx.place, option="from"):
        for name in names:
            if (source := (yield ctx.scope.lookup(name))) is None:
                return None
            reader.source_layers.append(source)
        try:
            return reader.as_source(reader.input)
        except UserError as error:
            ctx.scope.postpone(error, ctx.place)
            return None
