"""Objects that a Sisyphus recipe makes, for i6_core's ReturnnConfigV2 to write into a config as code.

That writer knows them by RETURNN's module names, and reads how each Dim was made.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from returnn_tf.compat import dims, file_cache
from returnn_tf.tensor import dim as typed


class Derivation(NamedTuple):
    kind: str
    inputs: tuple[Dim | int, ...]


def _operation(kind: str, size: Callable[[int, int], int], *, reflected: bool = False) -> Callable[..., Dim]:
    def method(dim: Dim, other: Dim | int) -> Dim:
        inputs = (other, dim) if reflected else (dim, other)
        a, b = (x.dimension if isinstance(x, Dim) else x for x in inputs)
        result = Dim(None if a is None or b is None else size(a, b), name=f"{dim.name}_{kind}", kind=dim.kind)
        result.derived_from_op = Derivation(kind, inputs)
        return result

    return method


class Dim:
    __module__ = "returnn.tensor"
    Types = dims.Dim.Types
    match_priority = 0

    def __init__(
        self,
        dimension: int | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        kind: typed.Kind | None = None,
    ) -> None:
        self.dimension, self.name, self.kind = dimension, name or description or "dim", kind
        self.derived_from_op: Derivation | None = None

    def get_same_base(self) -> Dim:
        return self

    def __reduce_ex__(self, protocol: object) -> str | tuple[object, ...]:
        """Sisyphus pickles its jobs, and these two must stay themselves."""
        names = [name for name in ("batch_dim", "single_step_dim") if BY_NAME[name] is self]
        return names[0] if names else (Dim, (), vars(self))

    __add__, __radd__ = _operation("add", int.__add__), _operation("add", int.__add__, reflected=True)
    __mul__, __rmul__ = _operation("mul", int.__mul__), _operation("mul", int.__mul__, reflected=True)
    __floordiv__ = _operation("floordiv_right", int.__floordiv__)
    __truediv__ = div_right = _operation("truediv_right", int.__floordiv__)
    div_left = _operation("truediv_left", int.__floordiv__)
    ceildiv_left = _operation("ceildiv_left", lambda a, b: -(-a // b))
    ceildiv_right = _operation("ceildiv_right", lambda a, b: -(-a // b))


class CachedFile(file_cache.CachedFile):
    __module__ = "returnn.util.file_cache"


def _of_kind(kind: typed.Kind, description: str, dimension: int | None = None) -> Dim:
    return Dim(dimension, name=description, kind=kind)


BY_NAME: dict[str, object] = {
    "Dim": Dim,
    "DimensionTag": Dim,
    "FeatureDim": functools.partial(_of_kind, "feature"),
    "SpatialDim": functools.partial(_of_kind, "spatial"),
    "batch_dim": Dim(name="batch", kind="batch"),
    "single_step_dim": Dim(1, name="single step"),
    "CachedFile": CachedFile,
}
