"""Dim tags as configs make them."""

from __future__ import annotations

from dataclasses import replace

from returnn_tf import tensor
from returnn_tf.tensor.dim import Kind


class _StandsForDim(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, tensor.Dim)


class Dim(metaclass=_StandsForDim):
    """RETURNN's constructor of our Dim. Each call makes an axis of its own."""

    class Types:
        Unspecified = None
        Batch = "batch"
        Spatial = Time = "spatial"
        Feature = "feature"

    def __new__(  # type: ignore[misc]
        cls,
        dimension: int | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        kind: Kind | None = None,
    ) -> tensor.Dim:
        if kind == "batch":
            return tensor.BATCH
        return _declare(name or description or "dim", dimension, kind or ("feature" if dimension else "spatial"))


def FeatureDim(description: str, dimension: int | None) -> tensor.Dim:
    return _declare(description, dimension, "feature")


def SpatialDim(description: str, dimension: int | None = None) -> tensor.Dim:
    return _declare(description, dimension, "spatial")


def _declare(name: str, size: int | None, kind: Kind) -> tensor.Dim:
    return replace(tensor.Dim.unique(name, size, kind), declared=True)
