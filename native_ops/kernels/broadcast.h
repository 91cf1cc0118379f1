// Where the elements of an array lie, when it is walked along some axes.
#pragma once

#include <vector>

#include "kernels/rows.h"

namespace returnn_tf {

using Shape = std::vector<Index>;

// The strides of a dense array, with 0 for the axes of size 1, which may be broadcast.
inline Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  for (Index axis = Index(shape.size()) - 1, stride = 1; axis >= 0; stride *= shape[axis--]) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
  }
  return strides;
}

// The offset of each position in `shape`, the last axis running fastest.
inline std::vector<Index> offsets_of(const Shape& shape, const Shape& strides) {
  Index count = 1;
  for (const Index size : shape) count *= size;
  std::vector<Index> offsets(count);
  for (Index axis = Index(shape.size()) - 1, done = 1; axis >= 0 && count > 0; done *= shape[axis--]) {
    for (Index i = done; i < done * shape[axis]; ++i) offsets[i] = offsets[i - done] + strides[axis];
  }
  return offsets;
}

}  // namespace returnn_tf
