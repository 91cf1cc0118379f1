"""RETURNN's base classes, for configs that define layers by subclassing them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

from returnn_tf.compat.data import DataView
from returnn_tf.compat.importing import generic_import_module
from returnn_tf.compat.layers import AnyLayer
from returnn_tf.compat.network import NetworkView
from returnn_tf.compat.reading import on_beam
from returnn_tf.compat.tf1 import Tensor
from returnn_tf.errors import UserError


class LayerBase(AnyLayer):
    """A subclass sets `self.output.placeholder` in `__init__`. The compiler applies the shared options."""

    layer_class: ClassVar[str | None] = None
    recurrent: ClassVar[bool] = False
    search_choices = None
    _rec_previous_layer = None  # a layer with state always gets whole sequences

    def __init__(
        self, name: str, network: NetworkView, output: DataView, sources: Sequence[AnyLayer] = (), **options: Any
    ) -> None:
        ctx = network._run.ctx
        shared = vars(ctx.shared) | vars(ctx.definition.input)
        if unknown := sorted(options.keys() - shared.keys()):
            raise UserError(f"No __init__ of {type(self).__name__} takes the option {unknown[0]!r}.")
        self.name, self.network, self.output, self.sources = name, network, output, list(sources)
        self.target, self.trainable = next(iter(ctx.target_names), None), ctx.shared.trainable
        self.rec_vars_outputs: dict[str, Tensor] = {}

    @classmethod
    def transform_config_dict(cls, d: dict[str, Any], network: NetworkView, get_layer: Callable[[str], Any]) -> None:
        """Turns the names of layers among the options into layers."""
        names = d.pop("from", None)
        d["sources"] = [get_layer(name) for name in ([names] if isinstance(names, str) else names or ())]
        if "n_out" not in d and (declared := network._run.ctx.declared_dim) is not None:
            d["n_out"] = declared.size

    @classmethod
    def get_out_data_from_opts(cls, **options: Any) -> DataView:
        """By default that of the first source, with what n_out and out_type declare."""
        from returnn_tf.network.config_code import declared_type

        like = options["sources"][0].output if options["sources"] else DataView(shape=())
        if like.sparse and options.get("n_out"):
            like = like.copy_template(dtype="float32")
            like.sparse = False
        return DataView.of(declared_type(options["network"]._run.ctx, like.data), None, like.lengths)


class _ConcatInputLayer(LayerBase):
    """`input_data` is the sources, concatenated along their features, with dropout."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        run = self.network._run
        joined = (
            run.view("input", lambda: on_beam(run.inputs.beam, run.ctx.input), "its input") if self.sources else None
        )
        self.input_data = joined


class CopyLayer(_ConcatInputLayer):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.input_data is None:
            raise UserError("This layer needs an input.", option="from")
        self.output = self.input_data.copy(f"{self.name}_output")

    @classmethod
    def get_out_data_from_opts(cls, **options: Any) -> DataView:
        return get_concat_sources_data_template(options["sources"])


class Loss:
    """A module may define subclasses, but a network cannot use them."""

    class_name: ClassVar[str | None] = None


@dataclass
class OutputWithActivation:
    """Only RETURNN's losses read this, to be more exact."""

    x: Tensor
    act_func: Callable[[Tensor], Tensor] | None = None

    @property
    def y(self) -> Tensor:
        return self.act_func(self.x) if self.act_func else self.x


def get_concat_sources_data_template(src_layers: Sequence[AnyLayer], name: str | None = None) -> DataView:
    joined = src_layers[0].output.copy_template(name)
    if len(src_layers) > 1:
        joined.dim = sum(source.output.dim or 0 for source in src_layers)
    return joined


def register_layer_class(layer_class: type[LayerBase]) -> type[LayerBase]:
    from returnn_tf.network.layer_classes import register

    if not (isinstance(layer_class, type) and issubclass(layer_class, LayerBase) and layer_class.layer_class):
        raise UserError(f"{layer_class!r} is no subclass of LayerBase with a name in its `layer_class`.")
    register(layer_class)
    return layer_class


def auto_register_layer_classes(vars_values: str | ModuleType | Mapping[str, Any] | Iterable[Any]) -> None:
    """Registers the layer classes among the values, or in the module with that name or path."""
    from returnn_tf.network.loss import LOSSES

    found = generic_import_module(vars_values) if isinstance(vars_values, str) else vars_values
    found = vars(found) if isinstance(found, ModuleType) else found
    for cls in list(found.values() if isinstance(found, Mapping) else found):
        if isinstance(cls, type) and issubclass(cls, LayerBase) and cls.layer_class:
            register_layer_class(cls)
        elif isinstance(cls, type) and issubclass(cls, Loss) and cls.class_name:
            LOSSES.refuse([cls.class_name.lower()], 'Compute it in an eval layer, with the loss "as_is".')
