// A matrix as a list of row pointers, so that leaving out padded rows, or repeating a bias, copies nothing.
#pragma once

#include <cstddef>
#include <cstdint>

// For code that simd/ shares. The linker keeps one copy of an inline function, which could be the AVX-512 one.
#define ALWAYS_INLINE inline __attribute__((always_inline))

namespace returnn_tf {

using Index = int64_t;
constexpr Index kLine = 16;  // floats in a cache line

template <typename T>
struct Rows {
  T* const* starts = nullptr;
  Index first_column = 0;

  ALWAYS_INLINE T* operator[](Index row) const { return starts[row] + first_column; }
  ALWAYS_INLINE explicit operator bool() const { return starts != nullptr; }
  ALWAYS_INLINE operator Rows<const T>() const { return {starts, first_column}; }

  // The part of the matrix whose top left corner is at (row, column).
  ALWAYS_INLINE Rows from(Index row, Index column) const {
    return {starts ? starts + row : nullptr, first_column + column};
  }
};

using InRows = Rows<const float>;
using OutRows = Rows<float>;

ALWAYS_INLINE Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
ALWAYS_INLINE Index round_up(Index a, Index multiple) { return ceil_div(a, multiple) * multiple; }

}  // namespace returnn_tf
