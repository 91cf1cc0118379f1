"""Templates as configs describe them, in `extern_data`, `out_type` and `Data(...)`."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from returnn_tf.errors import UserError
from returnn_tf.tensor.axes import Axis, find_axis
from returnn_tf.tensor.data import Data
from returnn_tf.tensor.dim import BATCH, Dim

UNSET: Any = type("Unset", (), {"__repr__": lambda _: "<unset>"})()


def check_dtype(dtype: Any) -> str:
    """The name of a type, given as that or as a type of NumPy or TensorFlow."""
    name = getattr(dtype, "name", dtype)
    if name == "string":
        return "string"
    with contextlib.suppress(TypeError, SyntaxError):
        if name is not None and np.dtype(name).kind in "biufc":
            return str(np.dtype(name).name)
    raise UserError(f"{dtype!r} is not a type. Common ones are float32, int32 and bool.")


@dataclass(frozen=True, kw_only=True)
class Description:
    name: str | None = None
    dim: int | None = UNSET
    shape: Sequence[int | None] | None = None  # without the batch axis
    dims: Sequence[Dim] | None = None
    dim_tags: Sequence[Dim] | None = None
    dtype: Any = None
    sparse: bool | None = None
    sparse_dim: Dim | None = None
    feature_dim: Dim | None = None
    batch_dim_axis: int | None = UNSET
    time_dim_axis: int | None = UNSET
    feature_dim_axis: int | None = UNSET
    same_dim_tags_as: Mapping[Axis, Dim] | None = None
    available_for_inference: bool | None = None
    vocab: Any = None
    version: int | None = None

    def template(self, key: str, like: Data | None = None) -> Data:
        """What is not described is as in `like`, or else as in a batch of feature sequences. `key` names new axes."""
        sparse = (
            self.sparse
            if self.sparse is not None
            else bool(self.sparse_dim or (like and like.sparse and not self.dtype))
        )
        dtype = self.dtype or (like.dtype if like and not self.sparse else "int32" if sparse else "float32")
        classes = self._classes(key, like) if sparse else None
        data = Data((), check_dtype(dtype), classes, time=like.time if like else None)
        data = data.with_dims(self._dims(key, like, sparse))
        if like and like.feature in data.dims and not sparse and self.shape is None:
            data = data.with_feature(like.feature)
        for role, axis in (("time", self.time_dim_axis), ("feature", self.feature_dim_axis)):
            if axis is not UNSET:
                data = replace(data, **{role: None if axis is None else find_axis(data, axis)})  # type: ignore[arg-type]
        if self.feature_dim is not None:
            data = data.with_feature(find_axis(data, self.feature_dim))
        data = data.renamed({find_axis(data, axis): dim for axis, dim in (self.same_dim_tags_as or {}).items()})
        found = data.classes_or_feature
        if self.dim not in (UNSET, None) and found is not None and found.size != self.dim:
            raise UserError(f"dim is {self.dim}, but the axes give {data}. Make the two agree.")
        return data

    def _classes(self, key: str, like: Data | None) -> Dim:
        if self.sparse_dim is not None:
            return self.sparse_dim
        if like and like.sparse and self.dim in (UNSET, like.sparse.size):
            return like.sparse
        return Dim.keyed((key, "classes"), f"{key}:classes", None if self.dim is UNSET else self.dim, "feature")

    def _dims(self, key: str, like: Data | None, sparse: bool) -> Sequence[Dim]:
        if (given := self.dims if self.dims is not None else self.dim_tags) is not None:
            return given
        shape = self._shape(like, sparse)
        unused = list(like.own_axes if like else ())
        dims = []
        for axis, size in enumerate(shape):
            dim = next((dim for dim in unused if dim.size == size), None)
            if dim is not None:
                unused.remove(dim)
            elif size is None:
                dim = Dim.keyed((key, axis), f"{'time' if None not in shape[:axis] else f'spatial{axis}'}:var:{key}")
            else:
                last = axis == len(shape) - 1 and not sparse
                kind: Any = "feature" if last else "spatial"
                dim = Dim.keyed((key, axis), f"feature:{key}" if last else f"spatial{axis}:{key}", size, kind)
            dims.append(dim)
        batch_axis = self.batch_dim_axis
        if batch_axis is UNSET:
            batch_axis = 0 if like is None else _batch_position(like, dims)
        return dims if batch_axis is None else [*dims[:batch_axis], BATCH, *dims[batch_axis:]]

    def _shape(self, like: Data | None, sparse: bool) -> Sequence[int | None]:
        if self.shape is not None:
            return self.shape
        if like is None:
            if not sparse and self.dim is UNSET:
                raise UserError("The size is missing. Give dim, shape or dims.")
            time = [] if self.time_dim_axis is None else [None]
            return time if sparse or self.dim is None else [*time, self.dim]
        if self.dim is UNSET and not (sparse and like.feature):
            return [dim.size for dim in like.own_axes]
        rest = [dim.size for dim in like.own_axes if dim != like.feature]
        return rest if sparse or self.dim is None else [*rest, self.dim]


def _batch_position(like: Data, dims: Sequence[Dim]) -> int | None:
    """As in `like`, less the axes before it that are gone."""
    return sum(dim in dims for dim in like.axes[: like.axes.index(BATCH)]) if BATCH in like.dims else None
