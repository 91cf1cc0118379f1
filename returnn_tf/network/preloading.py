"""Initial values that come from outside: from another checkpoint, or from a layer. They are made only when needed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from returnn_tf.errors import UserError, blame, closest
from returnn_tf.graph.node import ancestors
from returnn_tf.graph.primitives.sources import Constant, Counter, Source
from returnn_tf.graph.value import Value
from returnn_tf.network.enclosing import layers_around
from returnn_tf.network.initializers import Initializer, Shape
from returnn_tf.options import from_options

if TYPE_CHECKING:
    from returnn_tf.backend.model import CheckpointFile
    from returnn_tf.network.context import Context


@dataclass(frozen=True, kw_only=True)
class Preloads:
    """A base of layers that hold others."""

    load_on_init: str | Mapping[str, Any] | None = None
    """A checkpoint that the inner layers' parameters always come from, whatever the model's own holds.

    As a dict, it has `filename` and may have: `params_prefix`, the start of our names that the file's lack (by default
    this layer's path); `load_if_prefix`, a part that our names must have and the file's lack; `var_name_mapping`,
    `ignore_params`, `ignore_params_prefixes` and `ignore_missing`.
    """


@dataclass(frozen=True, kw_only=True)
class _Loading:
    filename: str
    params_prefix: str | None = None
    load_if_prefix: str = ""
    var_name_mapping: Mapping[str, str] = field(default_factory=dict)
    ignore_params: Sequence[str] = ()
    ignore_params_prefixes: Sequence[str] = ()
    ignore_missing: bool = False

    unsupported = ("custom_missing_load_func",)

    def name_in_file(self, name: str, own_prefix: str) -> str | None:
        prefix = own_prefix if self.params_prefix is None else self.params_prefix
        if not name.startswith(prefix) or self.load_if_prefix not in name.removeprefix(prefix):
            return None
        name = name.removeprefix(prefix).replace(self.load_if_prefix, "", 1)
        if name in self.ignore_params or name.startswith(tuple(self.ignore_params_prefixes)):
            return None
        name = self.var_name_mapping.get(name, name)
        return None if self.ignore_missing and name not in self.open().shapes else name

    def open(self) -> CheckpointFile:
        from returnn_tf.backend.model import CheckpointFile  # which needs TensorFlow

        prefix = self.filename.removesuffix(".meta").removesuffix(".index")
        if not Path(f"{prefix}.index").exists():
            raise UserError(f"There is no checkpoint {prefix}: the file {prefix}.index is missing.")
        return CheckpointFile(Path(prefix))

    def initializer(self, name: str, holder: Context) -> Initializer:
        def read(shape: Shape, _: np.random.Generator) -> np.ndarray:
            with blame(holder.place, option="load_on_init"):
                file = self.open()
                if name not in file.shapes:
                    hint = f" It has {similar}." if (similar := closest(name, file.shapes)) else ""
                    raise UserError(f"The checkpoint {self.filename} has no parameter {name}.{hint}")
                if file.shapes[name] != shape:
                    raise UserError(f"{name} has the shape {file.shapes[name]} in {self.filename}, but {shape} here.")
                return file.read(name)

        return read


def from_checkpoint(ctx: Context, full_name: str) -> Initializer | None:
    """Reads the parameter, if the `load_on_init` of a layer around it says so."""
    for holder in layers_around(ctx):
        layer = holder.definition.layer
        if isinstance(layer, Preloads) and (given := layer.load_on_init):
            with blame(holder.place, option="load_on_init"):
                loading = from_options(_Loading, {"filename": given} if isinstance(given, str) else given)
                if (name := loading.name_in_file(full_name, holder.parameter_prefix)) is not None:
                    return loading.initializer(name, holder)
    return None


def from_value(x: Value) -> Initializer:
    """The value may be random, but there is no batch yet, and no other parameter."""
    leaves = [node.op for node in ancestors([x.wire]) if isinstance(node.op, Source)]
    if x.wire.node.loops or not all(isinstance(op, (Constant, Counter)) for op in leaves):
        raise UserError("An initial value is made from constants and random layers, not from data or parameters.")

    def compute(_: Shape, rng: np.random.Generator) -> np.ndarray:
        from returnn_tf.backend.evaluation import evaluate  # which needs TensorFlow

        return evaluate(x, seed=int(rng.integers(2**31)))

    return compute
