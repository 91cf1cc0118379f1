"""Initial values of parameters, in NumPy. The names and arguments are those of TensorFlow 1's initializers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_tf.errors import UserError, cause_of, suggest, user_code

Init = str | float | np.ndarray | Mapping[str, Any]
Shape = tuple[int, ...]
Initializer = Callable[[Shape, np.random.Generator], np.ndarray]

# The deviation of a standard normal that is cut off at two deviations.
_TRUNCATED_DEVIATION = 0.87962566103423978
_BLOCK = 1 << 20  # so large that a drawing thread seldom waits for the interpreter


def constant(value: Any = 0) -> Initializer:
    array = np.asarray(value)
    if array.dtype.kind not in "biufc":
        raise UserError(f"An initial value is a number or an array of numbers, not {value!r:.60}.")

    def draw(shape: Shape, _: np.random.Generator) -> np.ndarray:
        if array.size == math.prod(shape):
            return array.reshape(shape)
        try:
            return np.broadcast_to(array, shape)
        except ValueError:
            raise UserError(f"The initial value has the shape {array.shape}, but the parameter has {shape}.") from None

    return draw


def _in_blocks(shape: Shape, draw: Callable[[int], np.ndarray]) -> np.ndarray:
    """Draws come as float64. Few at a time, they take no memory beside the result."""
    values = np.empty(shape, np.float32)
    for start in range(0, values.size, _BLOCK):
        block = values.reshape(-1)[start : start + _BLOCK]
        block[:] = draw(block.size)
    return values


def random_uniform(minval: float = 0.0, maxval: float | None = None) -> Initializer:
    return lambda shape, rng: _in_blocks(shape, lambda n: rng.uniform(minval, 1.0 if maxval is None else maxval, n))


def random_normal(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    return lambda shape, rng: _in_blocks(shape, lambda n: rng.normal(mean, stddev, n))


def truncated_normal(mean: float = 0.0, stddev: float = 1.0) -> Initializer:
    def draw(shape: Shape, rng: np.random.Generator) -> np.ndarray:
        values = _in_blocks(shape, rng.standard_normal)
        while (outliers := np.abs(values) > 2).any():
            values[outliers] = rng.standard_normal(outliers.sum())
        return mean + stddev * values

    return draw


def variance_scaling(scale: float = 1.0, mode: str = "fan_in", distribution: str = "truncated_normal") -> Initializer:
    by_distribution: dict[str, Callable[[float], Initializer]] = {
        "uniform": lambda deviation: random_uniform(-deviation * 3**0.5, deviation * 3**0.5),
        "untruncated_normal": lambda deviation: random_normal(0, deviation),
        "truncated_normal": lambda deviation: truncated_normal(0, deviation / _TRUNCATED_DEVIATION),
    }
    by_distribution["normal"] = by_distribution["truncated_normal"]
    shares_of_fan_in = {"fan_in": 1.0, "fan_out": 0.0, "fan_avg": 0.5}
    for name, known in ((mode, shares_of_fan_in), (distribution, by_distribution)):
        if name.lower() not in known:
            raise UserError(f"variance_scaling knows no {name!r}. {suggest(name, known)}")

    def draw(shape: Shape, rng: np.random.Generator) -> np.ndarray:
        *window, inputs, outputs = shape if len(shape) > 1 else (math.prod(shape),) * 2
        share = shares_of_fan_in[mode.lower()]
        fan = math.prod(window) * (share * inputs + (1 - share) * outputs)
        return by_distribution[distribution.lower()](math.sqrt(scale / max(fan, 1)))(shape, rng)

    return draw


def orthogonal(gain: float = 1.0) -> Initializer:
    def draw(shape: Shape, rng: np.random.Generator) -> np.ndarray:
        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
        q = q * np.sign(np.diag(r))
        return gain * (q.T if rows < columns else q).reshape(shape)

    return draw


def identity(gain: float = 1.0) -> Initializer:
    return lambda shape, _: gain * np.eye(math.prod(shape[:-1]), math.prod(shape[-1:])).reshape(shape)


def _scaled(scale: float, mode: str, distribution: str) -> Callable[[], Initializer]:
    return functools.partial(variance_scaling, scale, mode, distribution)


_MAKERS: dict[str, Callable[..., Initializer]] = {
    "constant": constant,
    "zeros": functools.partial(constant, 0),
    "ones": functools.partial(constant, 1),
    "random_uniform": random_uniform,
    "random_normal": random_normal,
    "truncated_normal": truncated_normal,
    "variance_scaling": variance_scaling,
    "uniform_unit_scaling": lambda factor=1.0: variance_scaling(factor**2, "fan_in", "uniform"),
    "orthogonal": orthogonal,
    "identity": identity,
    "xavier": lambda uniform=True: variance_scaling(1, "fan_avg", "uniform" if uniform else "normal"),
    "glorot_uniform": _scaled(1, "fan_avg", "uniform"),
    "glorot_normal": _scaled(1, "fan_avg", "normal"),
    "he_uniform": _scaled(2, "fan_in", "uniform"),
    "he_normal": _scaled(2, "fan_in", "normal"),
    "lecun_uniform": _scaled(1, "fan_in", "uniform"),
    "lecun_normal": _scaled(1, "fan_in", "normal"),
}


def _make(name: str, /, *args: Any, seed: int | None = None, dtype: Any = None, **options: Any) -> Initializer:
    """The parameter has its own type, so `dtype` says nothing."""
    spelt = {key.replace("_", ""): key for key in _MAKERS}
    key = spelt.get(name.lower().removesuffix("initializer").replace("_", ""))
    if key is None:
        raise UserError(f"There is no initializer {name!r}. {suggest(name, _MAKERS)}")
    try:
        draw, rng = _MAKERS[key](*args, **options), np.random.default_rng(0 if seed is None else seed)
        if key != "constant":
            _try_out(draw, rng, [*args, *options.values()])
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise UserError(f"The initializer {name} does not take these arguments: {cause_of(error)}.") from None
    return draw if seed is None else lambda shape, _: draw(shape, np.random.default_rng(seed))


def _try_out(draw: Initializer, rng: np.random.Generator, arguments: Sequence[Any]) -> None:
    """So that a bad argument shows now, and not when the parameter is drawn."""
    if any(np.ndim(argument) or np.iscomplexobj(argument) for argument in arguments):
        raise ValueError("each must be one real number, or a word")
    with np.errstate(all="ignore"):
        if not np.isfinite(np.asarray(draw((1, 1), rng), np.float32)).all():
            raise ValueError("they give values that are not finite")


_named = functools.cache(_make)


class _Names(dict[str, Any]):
    """What an initializer's expression sees. Any other name is taken for an initializer."""

    def __missing__(self, name: str) -> Any:
        if name in ("abs", "float", "int", "len", "max", "min"):
            raise KeyError(name)
        return functools.partial(_make, name)


def needs_only_numpy(draw: Initializer) -> bool:
    """Initializers from other modules read checkpoints, or run a graph."""
    return draw.__module__ == __name__


def initializer(spec: Init, layer: Any = None) -> Initializer:
    if isinstance(spec, Mapping):
        options = {str(key): value for key, value in spec.items()}
        return _make(str(options.pop("class", "")), **options)
    if not isinstance(spec, str):
        return constant(spec)
    if "(" not in spec:
        return _named(spec)
    with user_code():
        result = eval(spec, {}, _Names(vars(math), math=math, numpy=np, np=np, layer=layer))
        if not callable(result):
            return constant(result)
    if getattr(result, "__module__", None) != __name__:
        raise UserError(f"{spec!r:.80} gives a function, and neither an initializer nor values.")
    return result
