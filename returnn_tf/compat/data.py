"""RETURNN's `Data`, as config code uses it: a template, perhaps with a tensor and its lengths."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from returnn_tf.errors import UserError
from returnn_tf.options import from_options
from returnn_tf.tensor import BATCH, Axis, Data, Dim, find_axis
from returnn_tf.tensor.description import Description


class DataView:
    data: Data
    lengths: Mapping[Dim, Any]

    def __init__(self, name: str = "data", placeholder: Any = None, **description: Any) -> None:
        self.data = from_options(Description, description).template(name)
        self.name, self.placeholder, self.lengths = name, placeholder, {}

    @staticmethod
    def of(data: Data, tensor: Any = None, lengths: Mapping[Dim, Any] | None = None) -> DataView:
        view = DataView.__new__(DataView)
        view.data, view.name, view.placeholder, view.lengths = data, "data", tensor, lengths or {}
        return view

    def __repr__(self) -> str:
        return f"Data{self.data}"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Data.{name} is not supported.")

    def _axis(self, dim: Dim | None) -> int | None:
        return self.data.dims.index(dim) if dim in self.data.dims else None

    raw_tensor = property(lambda self: self.placeholder)
    dims = dim_tags = property(lambda self: self.data.dims)
    dtype = property(lambda self: self.data.dtype)
    sparse = property(lambda self: self.data.sparse is not None)
    sparse_dim = property(lambda self: self.data.sparse)
    feature_dim = property(lambda self: self.data.feature)
    dim = property(lambda self: self.data.classes_or_feature and self.data.classes_or_feature.size)
    batch_dim_axis = property(lambda self: self._axis(BATCH))
    time_dim_axis = property(lambda self: self._axis(self.data.time))
    feature_dim_axis = property(lambda self: self._axis(self.data.feature))
    batch_shape = property(lambda self: tuple(dim.size for dim in self.data.dims))
    shape = property(lambda self: tuple(dim.size for dim in self.data.own_axes))
    batch_ndim = property(lambda self: len(self.data.dims))
    ndim = property(lambda self: len(self.data.own_axes))
    is_batch_major = property(lambda self: self.batch_dim_axis == 0)
    is_time_major = property(lambda self: self.time_dim_axis == 0)

    def get_axis_from_description(self, axis: Axis) -> int:
        return self.data.dims.index(find_axis(self.data, axis))

    def get_dynamic_axes(self) -> list[int]:
        return [axis for axis, dim in enumerate(self.data.dims) if dim.dynamic and dim != BATCH]

    def get_dynamic_size(self, axis: int) -> Any:
        if self.data.dims[axis] not in self.lengths:
            raise UserError(f"The axis {axis} of {self.data} has no lengths.")
        return self.lengths[self.data.dims[axis]]

    def get_sequence_lengths(self) -> Any:
        return self.get_dynamic_size(self.get_axis_from_description("T"))

    def get_sequence_mask(self) -> Any:
        """[B, T], or [T, B] if the data is time-major."""
        import tensorflow as tf

        mask = tf.sequence_mask(self.get_sequence_lengths(), self.time_dimension())
        return tf.transpose(mask) if self.is_time_major else mask

    def get_batch_dim(self) -> Any:
        return self._size("B")

    def time_dimension(self) -> Any:
        return self._size("T")

    def _size(self, axis: Axis) -> Any:
        import tensorflow as tf

        return tf.shape(self.placeholder)[self.get_axis_from_description(axis)]

    def copy(self, name: str | None = None) -> DataView:
        return DataView.of(self.data, self.placeholder, self.lengths)

    def copy_template(self, name: str | None = None) -> DataView:
        return DataView.of(self.data, None, self.lengths)

    def copy_as_batch_major(self) -> DataView:
        return self._arranged([BATCH, *self.data.own_axes])

    def copy_as_time_major(self) -> DataView:
        time = find_axis(self.data, "T")
        return self._arranged([time, *(dim for dim in self.data.dims if dim != time)])

    def get_placeholder_as_batch_major(self) -> Any:
        return self.copy_as_batch_major().placeholder

    def get_placeholder_as_time_major(self) -> Any:
        return self.copy_as_time_major().placeholder

    def copy_compatible_to(self, other: DataView, **_checks: bool) -> DataView:
        """With its axes in the other's order, and size 1 for those that it lacks."""
        wanted, own = list(other.data.dims), self.data.dims
        # An axis that the other lacks takes the place of one that this lacks, counted from the end.
        vacant = [i for i, dim in enumerate(wanted) if dim not in own and not dim.is_batch]
        for dim in reversed([dim for dim in own if dim not in wanted]):
            if vacant:
                wanted[vacant.pop()] = dim
            else:
                wanted.append(dim)
        return self._arranged(wanted)

    def _arranged(self, order: Sequence[Dim]) -> DataView:
        own, tensor = self.data.dims, self.placeholder
        if tensor is not None and tuple(order) != own:
            import tensorflow as tf

            tensor = tf.transpose(tensor, [own.index(dim) for dim in order if dim in own])
            tensor = tensor[tuple(slice(None) if dim in own else None for dim in order)]
        dims = tuple(dim if dim in own else Dim.keyed(("one", dim), dim.name, 1) for dim in order)
        return DataView.of(replace(self.data, dims=dims), tensor, self.lengths)
