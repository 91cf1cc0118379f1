"""RETURNN's `Data`, as config code uses it: a template, perhaps with a tensor and its lengths."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from returnn_tf.compat import tf_helpers
from returnn_tf.compat.tf1 import Tensor, tf
from returnn_tf.errors import UserError
from returnn_tf.options import from_options
from returnn_tf.tensor import BATCH, Axes, Axis, Data, Dim, find_axes, find_axis
from returnn_tf.tensor.description import Description, check_dtype


class DataView:
    """Layer classes change one in place, field by field, so it may be at odds with itself for a while."""

    undefined = False  # code only runs once its inputs have types

    def __init__(
        self,
        name: str = "data",
        placeholder: Tensor = None,
        size_placeholder: Mapping[int, Tensor] | None = None,
        beam: Any = None,  # the compiler follows beams by itself
        **description: Any,
    ) -> None:
        self.data: Data = from_options(Description, description).template(name)
        self.name, self.placeholder, self.beam = name, placeholder, beam
        self.size_placeholder = dict(size_placeholder or {})  # by axis, not counting the batch
        self._classes: int | None = None  # of data that is sparse no more

    @staticmethod
    def of(data: Data, tensor: Tensor = None, lengths: Mapping[Dim, Tensor] | None = None) -> DataView:
        view = DataView(placeholder=tensor, shape=())
        view.data, known = data, lengths or {}
        view.size_placeholder = {axis: known[dim] for axis, dim in enumerate(data.own_axes) if dim in known}
        return view

    def __repr__(self) -> str:
        return f"Data{self.data}"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Data.{name} is not supported.")

    @property
    def lengths(self) -> dict[Dim, Tensor]:
        sizes = self.size_placeholder or {}
        return {dim: sizes[axis] for axis, dim in enumerate(self.data.own_axes) if axis in sizes}

    # The type.

    @property
    def dtype(self) -> str:
        return self.data.dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.data = replace(self.data, dtype=check_dtype(dtype))

    @property
    def sparse(self) -> bool:
        return self.data.sparse is not None

    @sparse.setter
    def sparse(self, sparse: bool) -> None:
        if sparse != self.sparse:
            self._classes = self.dim
            classes = self._new_dim("classes", self.dim) if sparse else None
            self.data = replace(self.data, sparse=classes, feature=None)

    @property
    def dim(self) -> int | None:
        dim = self.data.classes_or_feature
        return self._classes if dim is None else dim.size

    @dim.setter
    def dim(self, size: int | None) -> None:
        old, self._classes = self.data.classes_or_feature, size
        if old is not None and old.size != size:
            new = self._new_dim("feature", size)
            self.data = replace(self.data, sparse=new) if self.sparse else self.data.renamed({old: new})

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(dim.size for dim in self.data.own_axes)

    @shape.setter
    def shape(self, sizes: Sequence[int | None]) -> None:
        shape = [size and int(size) for size in sizes]
        self.data = Description(shape=shape, sparse=self.sparse, dtype=self.dtype).template(self.name, self.data)

    def _new_dim(self, role: str, size: int | None) -> Dim:
        return Dim.keyed((self.name, role), f"{role}:{self.name}", size, "feature" if size else "spatial")

    raw_tensor = property(lambda self: self.placeholder, lambda self, tensor: setattr(self, "placeholder", tensor))
    dims = dim_tags = property(lambda self: self.data.dims)
    sparse_dim = property(lambda self: self.data.sparse)
    feature_dim = property(lambda self: self.data.feature)
    batch_shape = property(lambda self: tuple(dim.size for dim in self.data.dims))
    shape_dense = property(lambda self: self.shape + (self.dim,) * self.sparse)
    batch_shape_dense = property(lambda self: self.batch_shape + (self.dim,) * self.sparse)
    batch_ndim = property(lambda self: len(self.data.dims))
    ndim = property(lambda self: len(self.data.own_axes))

    # Axes.

    batch_dim_axis = property(lambda self: _position(self.data.batch, self.data.dims))
    time_dim_axis = property(lambda self: _position(self.data.time, self.data.dims))
    feature_dim_axis = property(lambda self: _position(self.data.feature, self.data.dims))
    time_dim_axis_excluding_batch = property(lambda self: _position(self.data.time, self.data.own_axes))
    is_batch_major = property(lambda self: self.batch_dim_axis == 0)
    is_time_major = property(lambda self: self.time_dim_axis == 0)

    def have_batch_axis(self) -> bool:
        return self.data.batch is not None

    def have_time_axis(self) -> bool:
        return self.data.time is not None

    def have_feature_axis(self) -> bool:
        return self.data.feature is not None

    def get_axis_from_description(self, axis: Axis, allow_int: bool = True) -> int:
        return self.data.dims.index(find_axis(self.data, axis))

    def get_axes_from_description(self, axes: Axes, allow_int: bool = True) -> list[int]:
        return [self.data.dims.index(dim) for dim in find_axes(self.data, axes)]

    def get_dynamic_axes(self) -> list[int]:
        return self.get_axes_from_description("dynamic")

    def get_static_axes(self) -> list[int]:
        return self.get_axes_from_description("static")

    def get_spatial_batch_axes(self) -> list[int]:
        return self.get_axes_from_description("spatial")

    def get_batch_axis(self, axis: int) -> int:
        return self.data.dims.index(self.data.own_axes[axis])

    def get_batch_axis_excluding_batch(self, axis: int) -> int | None:
        return _position(self.data.dims[axis], self.data.own_axes)

    def get_dim_tag(self, axis: int) -> Dim:
        return self.data.dims[axis]

    def get_time_dim_tag(self) -> Dim:
        return find_axis(self.data, "T")

    # Sizes.

    def get_dynamic_size(self, axis: int) -> Tensor:
        if self.data.dims[axis] not in self.lengths:
            raise UserError(f"The axis {axis} of {self.data} has no lengths.")
        return self.lengths[self.data.dims[axis]]

    def get_sequence_lengths(self) -> Tensor:
        axis = self.get_axis_from_description("T")
        size = self.batch_shape[axis]
        return self.get_dynamic_size(axis) if size is None else tf.fill([self.get_batch_dim()], size)

    def get_sequence_mask(self) -> Tensor:
        """[B, T], or [T, B] if the data is time-major."""
        mask = tf.sequence_mask(self.get_sequence_lengths(), self.time_dimension())
        return tf.transpose(mask) if self.is_time_major else mask

    def get_sequence_mask_broadcast(self, axis: Axis = "T") -> Tensor:
        at = self.get_axis_from_description(axis)
        mask = tf.sequence_mask(self.get_dynamic_size(at), self.get_dim(at))
        return DataView.of(Data((BATCH, self.data.dims[at]), "bool"), mask)._arranged(self.data.dims).placeholder

    def get_dim(self, axis: int) -> Tensor:
        return tf_helpers.get_shape_dim(self.placeholder, axis)

    def get_batch_dim(self) -> Tensor:
        return self.get_dim(self.get_axis_from_description("B"))

    def time_dimension(self) -> Tensor:
        return self.get_dim(self.get_axis_from_description("T"))

    # Templates.

    def copy(self, name: str | None = None) -> DataView:
        other = copy.copy(self)
        other.name, other.size_placeholder = name or self.name, dict(self.size_placeholder or {})
        return other

    def copy_template(self, name: str | None = None, dtype: Any = None) -> DataView:
        other = self.copy(name)
        other.placeholder, other.dtype = None, dtype or self.dtype
        return other

    def copy_template_excluding_axis(self, exclude_axis: int, name: str | None = None) -> DataView:
        return self._retyped(self.data.without(self.data.dims[exclude_axis]), name=name)

    def copy_template_excluding_time_dim(self, name: str | None = None) -> DataView:
        return self.copy_template_excluding_axis(self.get_axis_from_description("T"), name)

    def copy_template_replace_dim(self, axis: int, new_dim: int | None, new_size: Tensor = None) -> DataView:
        other = self.copy_template_replace_dim_tag(axis, self._new_dim(f"axis{axis}", new_dim))
        if new_size is not None:
            other.size_placeholder[other.data.own_axes.index(other.data.dims[axis])] = new_size
        return other

    def copy_template_replace_dim_tag(self, axis: int, new_dim_tag: Dim, name: str | None = None) -> DataView:
        return self._retyped(self.data.renamed({self.data.dims[axis]: new_dim_tag}), name=name)

    def copy_template_new_dim_tags(self, new_dim_tags: Iterable[Dim], name: str | None = None) -> DataView:
        return self._retyped(self.data.with_dims(new_dim_tags), name=name)

    def _retyped(self, data: Data, tensor: Tensor = None, name: str | None = None) -> DataView:
        other = DataView.of(data, tensor, self.lengths)
        other.name, other.beam = name or self.name, self.beam
        return other

    # Other orders of the axes.

    def copy_as_batch_major(self) -> DataView:
        return self.copy_move_axis(self.get_axis_from_description("B"), 0)

    def copy_as_time_major(self) -> DataView:
        return self.copy_move_axis(self.get_axis_from_description("T"), 0)

    def copy_with_feature_last(self) -> DataView:
        return self.copy_move_axis(self.get_axis_from_description("F"), -1)

    def copy_as_batch_spatial_major(self) -> DataView:
        return self._arranged(self.data.batch_major)

    def copy_move_axis(self, old_axis: int, new_axis: int) -> DataView:
        return self.copy_transpose(tf_helpers.moved_order(self.batch_ndim, old_axis, new_axis))

    def copy_transpose(self, perm: Sequence[Axis]) -> DataView:
        return self._arranged([find_axis(self.data, axis) for axis in perm])

    def get_placeholder_as_batch_major(self) -> Tensor:
        return self.copy_as_batch_major().placeholder

    def get_placeholder_as_time_major(self) -> Tensor:
        return self.copy_as_time_major().placeholder

    def get_placeholder_time_flattened(self) -> Tensor:
        axes = self.batch_dim_axis, self.time_dim_axis
        return tf_helpers.flatten_with_seq_len_mask(self.placeholder, self.get_sequence_lengths(), *axes)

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
            tensor = tf.transpose(tensor, [own.index(dim) for dim in order if dim in own])
            tensor = tensor[tuple(slice(None) if dim in own else None for dim in order)]
        dims = tuple(dim if dim in own else Dim.keyed(("one", dim), dim.name, 1) for dim in order)
        return self._retyped(replace(self.data, dims=dims), tensor)


def _position(dim: Dim | None, among: tuple[Dim, ...]) -> int | None:
    return among.index(dim) if dim in among else None
