"""A layer's dict, checked and split into its own options, the shared ones, its sources and its loss."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeVar

import numpy as np

from returnn_tf.errors import UserError, blame
from returnn_tf.graph.value import Value
from returnn_tf.network.layer import LAYERS, Layer
from returnn_tf.network.loss import LOSSES, Loss
from returnn_tf.network.references import config_types
from returnn_tf.options import check_options, from_options, required_options
from returnn_tf.tensor import Axes, Dim
from returnn_tf.tensor.description import Description

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class SharedOptions:
    """The options of every layer. The compiler applies them."""

    n_out: int | None = None
    """The number of features or classes. By default that of the target, if the layer needs one."""
    out_dim: Dim | None = None
    """Like `n_out`, as a Dim tag."""
    in_dim: Dim | None = None
    """The axis of the input to take as its features."""
    out_type: Mapping[str, Any] | Callable[..., Any] | None = None
    """The type of the result, as keywords of `Data` or as a function that returns one."""
    out_shape: Set[Dim] | Sequence[Dim] | None = None
    """The axes that the result must have."""
    target: str | Sequence[str] | None = None
    """A key of `extern_data`, or "layer:NAME"."""
    size_target: str | None = None
    """A key of `extern_data` whose lengths the result has."""
    loss: str | None = None
    loss_opts: Mapping[str, Any] | None = None
    loss_scale: float | None = 1.0
    """A factor on the loss in the objective. With 0, the loss is only reported."""
    loss_only_on_non_search: bool = False
    L2: float | None = None
    """Adds L2 times the sum of squares of all the layer's parameters to the objective."""
    trainable: bool = True
    name_scope: str | None = None
    """Replaces the layer's name in its parameters' names. "" adds no level, and "/..." starts at the root."""
    reuse_params: str | Mapping[str, Any] | None = None
    """The layer whose parameters to use, or `{"map": {NAME: {"reuse_layer": LAYER, "custom": FUNCTION} or None}}`."""
    param_dropout: float | None = None
    param_dropout_min_ndim: int | None = None
    param_variational_noise: float | None = None
    """The deviation of Gaussian noise on the parameters in training."""
    updater_opts: Mapping[str, Any] | None = None
    batch_norm: bool | Mapping[str, Any] = False
    """Normalises the result, as a `batch_norm` layer with these options does."""
    initial_output: Literal["zeros", "ones", "var", "apply(0)"] | Value | bool | float | np.ndarray | None = None
    """What "prev:" gives at the first step."""
    need_last: bool = False
    is_output_layer: bool | None = None
    """Builds the layer even if nothing reads it."""
    only_on_eval: bool = False
    only_on_search: bool = False
    register_as_extern_data: str | None = None
    """Makes the result a stream with this key."""
    control_dependencies_on_output: Callable[..., Any] | None = None
    """A function of the layer that gives TensorFlow ops, such as assertions, to run before its result is used."""
    param_device: str | None = None
    """Has no effect on results, and is ignored. So are the next three."""
    collocate_with: str | Sequence[str] | None = None
    encapsulate: bool = False
    debug_print_layer_output: Any = None

    unsupported: ClassVar = (
        "copy_output_loss_from_source_idx",
        "custom_param_importer",
        "darc1",
        "spatial_smoothing",
        "state",
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """The options of every layer that concatenates its sources."""

    dropout: float | None = 0.0
    """The share of the input to drop in training."""
    dropout_axis: Axes | None = None
    """The axes along which the mask varies. By default the static ones: all frames and sequences share a mask."""
    dropout_noise_shape: Mapping[Any, int | None] | Sequence[int | None] | None = None
    """For each axis description ("*" is all others): None where the mask varies, 1 where it is shared."""
    dropout_on_forward: bool = False
    """Drop outside training too."""
    mask: Literal["dropout", "unity"] | None = None
    """"unity" turns dropout off."""


@dataclass(frozen=True)
class Definition:
    class_name: str
    layer: Layer
    shared: SharedOptions
    input: InputOptions
    sources: tuple[str, ...] | None  # None if the dict has no "from"
    loss: Loss | None
    given: Mapping[str, Any]


def class_of(given: Any) -> type[Layer]:
    if not isinstance(given, Mapping):
        raise UserError(f'A layer is a dict with a "class", but this is {given!r:.60}.')
    if "class" not in given:
        raise UserError('The option "class" is missing.')
    with blame(option="class"):
        return LAYERS.find(given["class"])


def define(given: Mapping[str, Any]) -> Definition:
    cls: Any = class_of(given)
    own = config_types(cls)
    hints = dict.fromkeys(given if cls.checks_own_options else (), Any) | _all_types(cls)
    refused = (*cls.unsupported, *SharedOptions.unsupported)
    # An option that is switched off asks for nothing.
    wanted = {name: value for name, value in given.items() if not (name in refused and is_off(value))}
    required = ["from" if name == "from_" else name for name in required_options(cls)]
    options = check_options(wanted, hints, required, refused)

    shared = _take(SharedOptions, options, without=own)
    if shared.n_out is not None and shared.n_out < 0:
        raise UserError(f"A layer cannot have {shared.n_out} features.", option="n_out")
    if isinstance(shared.out_type, Mapping):
        with blame(option="out_type"):
            from_options(Description, shared.out_type)
    sources = () if "from" in own else options.get("from")
    return Definition(
        given["class"],
        _take(cls, options),
        shared,
        _take(InputOptions, options, without=own),
        (sources,) if isinstance(sources, str) else None if sources is None else tuple(sources),
        None if shared.loss is None else define_loss(shared.loss, shared.loss_opts or {}),
        given,
    )


@functools.cache
def _all_types(cls: Any) -> dict[str, Any]:
    common = config_types(SharedOptions) | (config_types(InputOptions) if cls.inputs == "joined" else {})
    return {"class": str, "from": str | Sequence[str] | None} | common | config_types(cls)


def define_loss(name: str, options: Mapping[str, Any]) -> Loss:
    with blame(option="loss"):
        cls: Any = LOSSES.find(name)
    wanted = {key: value for key, value in options.items() if not (key in cls.unsupported and is_off(value))}
    with blame(option="loss_opts"):
        return cls(**check_options(wanted, config_types(cls), required_options(cls), cls.unsupported))


def is_off(value: Any) -> bool:
    return value is None or (isinstance(value, (int, float)) and not value)


def _take(cls: type[T], options: Mapping[str, Any], without: Collection[str] = ()) -> T:
    names = options.keys() & config_types(cls).keys() - set(without)  # type: ignore[arg-type]
    return cls(**{"from_" if name == "from" else name: options[name] for name in names})
