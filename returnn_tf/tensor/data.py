"""Data: the template of a tensor."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from returnn_tf.errors import UserError
from returnn_tf.tensor.dim import Dim


@dataclass(frozen=True, repr=False)
class Data:
    """Axes in RETURNN's order, an element type, and the roles that configs name as "T" and "F".

    The order is what axis strings and config code see. The memory layout is the backend's choice.
    """

    dims: tuple[Dim, ...]
    dtype: str = "float32"
    sparse: Dim | None = None  # the elements are indices into this Dim
    time: Dim | None = None
    feature: Dim | None = None

    def __post_init__(self) -> None:
        if len(set(self.dims)) != len(self.dims):
            raise UserError(f"The result would have an axis twice: {list(self.dims)}. Give one of them another Dim.")

    @staticmethod
    def of(dims: Iterable[Dim], dtype: str = "float32", sparse: Dim | None = None) -> Data:
        return Data((), dtype, sparse).with_dims(dims)

    def with_dims(self, dims: Iterable[Dim]) -> Data:
        """Roles stay with their axes. A vacant one goes to the first dynamic axis, or the last static one."""
        dims = tuple(dims)
        own = [dim for dim in dims if not dim.is_batch]
        time = self.time if self.time in dims else next((dim for dim in own if dim.dynamic), None)
        feature = self.feature
        if feature not in dims:
            feature = next((dim for dim in reversed(own) if not dim.dynamic and dim != time), None)
        return Data(dims, self.dtype, self.sparse, time, None if self.sparse is not None else feature)

    def with_dtype(self, dtype: str, sparse: Dim | None = None) -> Data:
        if (dtype, sparse) == (self.dtype, self.sparse) and self.time and self.feature and not sparse:
            return self
        return Data(self.dims, dtype, sparse, self.time, self.feature).with_dims(self.dims)

    def with_feature(self, dim: Dim | None) -> Data:
        return replace(self, feature=dim)

    def without(self, *dims: Dim) -> Data:
        return self.with_dims(dim for dim in self.dims if dim not in dims)

    def renamed(self, names: Mapping[Dim, Dim]) -> Data:
        time, feature = (role and names.get(role, role) for role in (self.time, self.feature))
        return replace(self, dims=tuple(names.get(dim, dim) for dim in self.dims), time=time, feature=feature)

    def spliced(self, old: Dim, new: Iterable[Dim]) -> Data:
        """Puts any number of axes in the place of one."""
        at = self.dims.index(old)
        return self.with_dims((*self.dims[:at], *new, *self.dims[at + 1 :]))

    def including(self, dims: Iterable[Dim]) -> Data:
        """Adds the missing axes: batch axes first, spatial ones before the static ones at the end, features last."""
        order = list(self.dims)
        for dim in dims:
            if dim in order:
                continue
            at = len(order)
            if dim.is_batch:
                at = next((i + 1 for i, other in enumerate(order) if other.kind == "batch"), 0)
            elif dim.dynamic:
                at = max((i + 1 for i, other in enumerate(order) if other.dynamic or other.is_batch), default=0)
            elif dim.kind == "spatial" and order and order[-1] == self.feature:
                at -= 1
            order.insert(at, dim)
        return self if len(order) == len(self.dims) else self.with_dims(order)

    @staticmethod
    def broadcast(*templates: Data) -> Data:
        """All axes, in the order of the first template that has the most."""
        first = templates[0]
        if all(not data.dims or data.dims == first.dims for data in templates):
            return first
        widest = max(templates, key=lambda data: len(data.axes))
        return widest.including(dim for data in templates for dim in data.dims)

    @property
    def batch(self) -> Dim | None:
        """The batch axis, or the axis that it was merged into."""
        return next((dim for dim in self.dims if dim.kind == "batch"), None)

    @property
    def axes(self) -> tuple[Dim, ...]:
        """The axes that a config sees. To it, a beam is part of the batch."""
        return tuple(dim for dim in self.dims if dim.kind != "beam")

    @property
    def own_axes(self) -> tuple[Dim, ...]:
        """The axes within one sequence."""
        return tuple(dim for dim in self.dims if not dim.is_batch)

    @property
    def spatial(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.own_axes if dim != self.feature or dim.dynamic or dim == self.time)

    @property
    def classes_or_feature(self) -> Dim | None:
        """The axis whose size configs call `dim` or `n_out`."""
        return self.feature if self.sparse is None else self.sparse

    @property
    def batch_major(self) -> tuple[Dim, ...]:
        """Batch, beam and time first, and features last."""
        ranks = {self.time: 2, self.feature: 4, self.batch: 0}
        return tuple(sorted(self.dims, key=lambda dim: ranks.get(dim, 1 if dim.is_batch else 3)))

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype or "complex" in self.dtype

    def __repr__(self) -> str:
        roles = {self.feature: "F", self.time: "T"}
        names = [roles.get(dim, dim.name) + ("" if dim.dynamic else f"({dim.size})") for dim in self.dims]
        if self.sparse is not None:
            return f"[{', '.join(names)}] sparse({self.sparse.size})"
        return f"[{', '.join(names)}]" + ("" if self.dtype == "float32" else f" {self.dtype}")
