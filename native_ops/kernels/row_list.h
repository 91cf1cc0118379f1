// Owns the pointers that a `Rows` looks at.
#pragma once

#include <vector>

#include "kernels/rows.h"

namespace returnn_tf {

template <typename T>
class RowList {
 public:
  RowList() = default;

  // Rows 0 to count - 1 of a dense matrix. A stride of 0 repeats one row.
  RowList(T* data, Index stride, Index count) : starts_(count) {
    for (Index row = 0; row < count; ++row) starts_[row] = data + row * stride;
  }

  // The chosen rows of a dense matrix, in their order.
  RowList(T* data, Index stride, const std::vector<Index>& chosen) : starts_(chosen.size()) {
    for (size_t row = 0; row < chosen.size(); ++row) starts_[row] = data + chosen[row] * stride;
  }

  void reserve(Index rows) { starts_.reserve(rows); }
  void append(T* row) { starts_.push_back(row); }
  Index size() const { return starts_.size(); }
  Rows<T> from(Index row, Index column) const { return {starts_.data() + row, column}; }
  Rows<T> all() const { return from(0, 0); }

 private:
  std::vector<T*> starts_;
};

}  // namespace returnn_tf
