"""The variables that config code makes. They become parameters of its layer, and the code gets their values."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from returnn_tf.compat.reading import Run
from returnn_tf.compat.tf1 import Tensor, tf
from returnn_tf.errors import UserError
from returnn_tf.graph.value import Value

_SCOPE = "config_code"


@dataclass(frozen=True)
class _OurInitializer:
    draw: Callable[[tuple[int, ...], np.random.Generator], np.ndarray]
    seed: int | None

    def __call__(self, shape: Any, dtype: Any = "float32", **_: Any) -> Tensor:
        return tf.constant(self.draw(tuple(shape), np.random.default_rng(self.seed or 0)), dtype)


def get_initializer(
    s: Any, seed: int | None = None, eval_local_ns: Mapping[str, Any] | None = None, dtype: Any = None
) -> _OurInitializer:
    """For anything that `forward_weights_init` takes. A parameter is drawn from random_seed, and has its own type."""
    from returnn_tf.network.initializers import initializer

    spec = float(s) if isinstance(s, str) and s.lstrip("-").replace(".", "", 1).isdecimal() else s
    return _OurInitializer(initializer(spec, (eval_local_ns or {}).get("layer")), seed)


@contextmanager
def variables_as_parameters(run: Run) -> Iterator[None]:
    unnamed: Counter[str] = Counter()

    def get_variable(name: str, shape: Any, dtype: Any, initializer: Any, trainable: Any, **_: Any) -> Tensor:
        first = get_initializer("glorot_uniform") if initializer is None else initializer
        first = first() if isinstance(first, type) else first
        if callable(first) and not isinstance(first, _OurInitializer):
            first = _bound(first, shape, dtype)
        return _parameter(run, name.partition(f"{_SCOPE}/")[2], first, shape, dtype, trainable)

    def variable(_next: Any, **given: Any) -> Tensor:
        name = given.get("name") or "Variable"
        unnamed[name] += 1
        name += f"_{unnamed[name] - 1}" * (unnamed[name] > 1)
        return _parameter(run, name, given["initial_value"], None, given.get("dtype"), given.get("trainable"))

    scope = tf.compat.v1.variable_scope(_SCOPE, custom_getter=get_variable, auxiliary_name_scope=False)
    with scope, tf.variable_creator_scope(variable):
        yield


def _bound(initializer: Callable[..., Tensor], shape: Any, dtype: Any) -> Callable[[], Tensor]:
    return initializer if shape is None else lambda: initializer(tf.TensorShape(shape).as_list(), dtype=dtype)


def _parameter(run: Run, name: str, first: Any, shape: Any, dtype: Any, trainable: bool | None) -> Tensor:
    ctx = run.ctx

    def declare() -> Value:
        if isinstance(first, _OurInitializer):
            draw, sizes, kind = first.draw, tf.TensorShape(shape), tf.as_dtype(dtype)
        else:
            tensor = tf.convert_to_tensor(first() if callable(first) else first, dtype_hint=dtype)
            draw, sizes, kind = _computed(tensor, name), tensor.shape, tensor.dtype
        if not sizes.is_fully_defined():
            raise UserError(f"The variable {name} needs a fixed shape, but has {sizes}.")
        dims = [ctx.dim(f"{name}:{axis}", size) for axis, size in enumerate(sizes.as_list())]
        return ctx.parameter(name, dims, draw, trainable=trainable is not False, dtype=kind.name)

    return run.view(("variable", name), declare, f"the variable {name}").placeholder


def _computed(tensor: Tensor, name: str) -> Callable[[tuple[int, ...], np.random.Generator], np.ndarray]:
    """An initializer that runs this tensor of a rehearsal, with its random ops seeded anew."""

    def draw(_: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        nodes = tf.compat.v1.graph_util.extract_sub_graph(tensor.graph.as_graph_def(), [tensor.op.name])
        if any(node.op == "Placeholder" for node in nodes.node):
            raise UserError(f"The initial value of the variable {name} cannot depend on other layers.")
        for node in nodes.node:
            if "seed2" in node.attr:
                node.attr["seed"].i, node.attr["seed2"].i = int(rng.integers(1, 2**31)), zlib.crc32(name.encode())
        compute = tf.compat.v1.wrap_function(lambda: tf.import_graph_def(nodes, return_elements=[tensor.name]), [])
        return np.asarray(compute()[0])

    return draw
