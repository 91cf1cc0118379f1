// One block of a matrix product, and products with a single vector.
#pragma once

#include "simd/simd.h"
#include "simd/vectors.h"

namespace returnn_tf {
namespace {

// A tile of the product stays in registers: two vectors for each of its rows.
constexpr int kPanelWidth = 2 * kLanes;
#if SIMD_LANES == 16 || defined(__aarch64__)
constexpr int kTileRows = 8;
#else
constexpr int kTileRows = 6;
#endif

template <int kRows>
ALWAYS_INLINE void add_outer_product(Floats (&sums)[kRows][2], const float* const (&a)[kRows], Index k,
                                     const float* b) {
  const Floats left = load(b), right = load(b + kLanes);
  UNROLLED for (int row = 0; row < kRows; ++row) {
    const Floats factor = splat(a[row][k]);
    sums[row][0] += factor * left;
    sums[row][1] += factor * right;
  }
}

template <int kRows, bool kIsDense>
ALWAYS_INLINE void multiply_tile(const BlockProduct& p, const float* const (&a)[kRows], const float* panel,
                                 Index first_row, Index column) {
  const Index depth = p.depth, columns = p.columns - column;
  const Index a_step = kIsDense ? 1 : p.a_step, b_step = kIsDense ? kPanelWidth : p.b.step;
  const InRows addend = p.addend.from(first_row, column);
  const OutRows c = p.c.from(first_row, column);
  // A flat tile has too few sums to hide the latency of an addition, so it splits each into several.
  constexpr int kParts = kRows == 1 ? 4 : kRows <= 3 ? 2 : 1;
  UNROLLED for (int row = 0; row < kRows; ++row) {
    __builtin_prefetch(c[row], 1);
    if (addend) __builtin_prefetch(addend[row]);
  }
  Floats sums[kParts][kRows][2] = {};
  Index k = 0;
  // Unrolled by the compiler: by hand, GCC spills the sums.
  _Pragma("GCC unroll 4") for (; k + kParts <= depth; k += kParts) {
    UNROLLED for (int part = 0; part < kParts; ++part) {
      if (kRows <= 3 && kIsDense) __builtin_prefetch(panel + (k + part) * b_step + 64 * kLine);
      add_outer_product(sums[part], a, (k + part) * a_step, panel + (k + part) * b_step);
    }
  }
  for (; kParts > 1 && k < depth; ++k) add_outer_product(sums[0], a, k * a_step, panel + k * b_step);
  const bool is_whole = columns >= kPanelWidth;
  const float* bias = p.bias ? p.bias + column : nullptr;
  float edge[kRows][kPanelWidth];  // the last tile of a strip may reach beyond c
  UNROLLED for (int row = 0; row < kRows; ++row) {
    UNROLLED for (int half = 0; half < 2; ++half) {
      Floats sum = sums[0][row][half];
      UNROLLED for (int part = 1; part < kParts; ++part) sum += sums[part][row][half];
      if (is_whole && bias) sum += load(bias + half * kLanes);
      if (is_whole && addend) sum += load(addend[row] + half * kLanes);
      store((is_whole ? c[row] : edge[row]) + half * kLanes, sum);
    }
  }
  for (int row = 0; !is_whole && row < kRows; ++row) {
    for (Index i = 0; i < columns; ++i) c[row][i] = edge[row][i] + (bias ? bias[i] : 0) + (addend ? addend[row][i] : 0);
  }
}

// `rows` rows of a stay in the first cache level, while all panels pass by.
template <bool kIsDense, int kRows = kTileRows>
__attribute__((noinline)) void multiply_strip(const BlockProduct& p, Index first_row, Index rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<kIsDense, kRows - 1>(p, first_row, rows);
  }
  const float* a[kRows];
  UNROLLED for (int row = 0; row < kRows; ++row) a[row] = p.a[first_row + row];
  const Index next_rows = at_most(p.rows - first_row - kRows, kRows);
  Index ahead = kIsDense && p.columns > 4 * kPanelWidth ? 0 : p.depth;
  const float* panel = p.b.first;
  for (Index column = 0; column < p.columns; column += kPanelWidth, panel += p.b.stride) {
    // Each tile fetches a little of the next strip. (Narrow blocks are steps of a recurrence, whose a is at hand.)
    for (Index i = 0; i < kPanelWidth / 8 && ahead < p.depth; ++i, ahead += kLine) {
      for (Index row = 0; row < next_rows; ++row) __builtin_prefetch(p.a[first_row + kRows + row] + ahead, 0, 2);
    }
    multiply_tile<kRows, kIsDense>(p, a, panel, first_row, column);
  }
}

void multiply(const BlockProduct& p) {
  const bool is_dense = p.a_step == 1 && p.b.step == kPanelWidth;
  // Strips of nearly equal height, since a flat one at the end would be slow.
  for (Index row = 0, strips = ceil_div(p.rows, kTileRows); strips > 0; --strips) {
    const Index rows = strips > kTileRows ? kTileRows : ceil_div(p.rows - row, strips);
    (is_dense ? multiply_strip<true> : multiply_strip<false>)(p, row, rows);
    row += rows;
  }
}

void dots(InRows matrix, Index rows, const float* vector, Index width, float* results) {
  for (Index row = 0; row < rows; ++row) {
    Floats sums = {};
    for_vectors(width, [&](Index i, Index n) { sums += load(matrix[row] + i, n) * load(vector + i, n); });
    results[row] = sum_of(sums);
  }
}

void weighted_sum(InRows matrix, Index rows, const float* weights, Index width, float* result) {
  column_sums(rows, width, result,
              [&](Index row, Index i, Index n) { return weights[row] * load(matrix[row] + i, n); });
}

void sum_of_products(const float* a, Index a_stride, const float* b, Index b_stride, Index rows, Index width,
                     float* result) {
  column_sums(rows, width, result, [&](Index row, Index i, Index n) {
    return load(a + row * a_stride + i, n) * load(b + row * b_stride + i, n);
  });
}

}  // namespace
}  // namespace returnn_tf
