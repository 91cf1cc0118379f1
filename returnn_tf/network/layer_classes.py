"""Layers that a config defines by subclassing RETURNN's LayerBase. Their `__init__` is one piece of config code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from returnn_tf.compat.data import DataView
from returnn_tf.compat.layer_classes import LayerBase
from returnn_tf.compat.layers import LayerView, layer_view
from returnn_tf.compat.network import NetworkView
from returnn_tf.compat.reading import on_beam
from returnn_tf.errors import UserError, user_code
from returnn_tf.graph.value import Value, newest_beam
from returnn_tf.network import config_code
from returnn_tf.network.context import Context
from returnn_tf.network.layer import LAYERS, Built, Layer
from returnn_tf.network.opaque_call import OpaqueCall
from returnn_tf.tensor import BATCH, Data

WITH_STATE: set[str] = set()  # the names of those that have RETURNN's hooks for the state of a loop


class ConfigsOwn(Layer):
    theirs: ClassVar[type[LayerBase]]

    recurrent = True  # nothing tells whether the code looks across time
    checks_own_options = True

    def build(self, ctx: Context) -> Value:
        if ctx.definition.class_name.lower() in WITH_STATE and ctx.step is not None:
            raise UserError(
                f"{self.theirs.__name__} keeps state from step to step, which a subclass of LayerBase cannot do here. "
                "It runs only on whole sequences. For a search, write it as a layer of ours: see docs/own-layers.md."
            )
        read = self._read_layers(ctx)
        beam = newest_beam(built.value for built in read.values())

        def run(layer: LayerView) -> DataView:
            def get_layer(name: str) -> Any:
                return layer_view(layer.network, name, ("option", name), on_beam(beam, read[name].value), read[name])

            options = self._options(ctx, layer.network, get_layer)
            instance = self.theirs(output=self.theirs.get_out_data_from_opts(**options), **options)
            if instance.output.placeholder is None:
                raise UserError(f"{self.theirs.__name__}.__init__ must set self.output.placeholder.")
            ctx.instance = ctx.instance or instance
            return instance.output

        like = ctx.sources[0].data if ctx.sources else Data.of([BATCH])
        return OpaqueCall(ctx, run, ctx.sources, like, beam).value(rehearse=True)

    def _read_layers(self, ctx: Context) -> dict[str, Built]:
        """The layers that its options name. The class may have changed "from", too."""
        read: dict[str, Built] = {}
        network = config_code.layer_view(ctx).network

        def get_layer(name: str) -> Any:
            read[name] = ctx.scope.lookup_now(name)
            return layer_view(network, name, name, read[name].value, read[name])

        with user_code():
            sources = self._options(ctx, network, get_layer).get("sources", ())
        ctx.source_layers = [read[source.name] for source in sources]
        ctx.origins += [origin for built in read.values() for origin in built.origins]
        return read

    def _options(self, ctx: Context, network: NetworkView, get_layer: Callable[[str], Any]) -> dict[str, Any]:
        options = {**ctx.definition.given, "from": list(ctx.source_names)}
        del options["class"]
        self.theirs.transform_config_dict(options, network=network, get_layer=get_layer)
        return options | {"name": ctx.name, "network": network}


def register(cls: type[LayerBase]) -> None:
    assert cls.layer_class
    name = cls.layer_class.lower()
    (WITH_STATE.add if hasattr(cls, "get_rec_initial_extra_outputs") else WITH_STATE.discard)(name)
    LAYERS.register(name)(type(cls.__name__, (ConfigsOwn,), {"theirs": cls, "__doc__": cls.__doc__}))
