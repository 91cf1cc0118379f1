// The innermost loops of a matrix product: a few rows of it, tile by tile.
#pragma once

#include "simd/simd.h"
#include "simd/vectors.h"

namespace returnn_tf {
namespace {

constexpr int kPanelWidth = 2 * kLanes;

// A tile of the product stays in registers. It has up to kTileRows rows, and one panel or several side by side.
#if SIMD_LANES == 16 || defined(__aarch64__)
constexpr int kTileRows = 8;
constexpr int widest_tile(int rows) { return rows <= 6 ? 2 : 1; }
#else
constexpr int kTileRows = 6;
constexpr int widest_tile(int rows) { return rows <= 2 ? 2 : 1; }
#endif

// What is needed soon. A tile fetches a little of it in each step of its loop, as a burst of requests would stall.
struct Ahead {
  Index distance = 0, step = 0;  // in step k, what lies distance + k * step floats after the start of each panel
  Index count = 0;
  const float* lines[kTileRows * 40];  // one in each of the first steps

  ALWAYS_INLINE void add(const float* line) { lines[count++] = line; }
};

enum class Access {
  kStrided,
  kDense,      // the panels are in the cache
  kStreaming,  // they are, and the next ones are to be fetched
  kOnce,       // they are not, and no other strip reads them
};
constexpr Index kOnceAhead = 1536;  // floats

// The last tile of a strip may reach beyond c.
__attribute__((noinline)) void store_edge(const BlockProduct& p, const float* sums, Index stride, Index first_row,
                                          Index rows, Index column) {
  for (Index row = first_row; row < first_row + rows; ++row, sums += stride) {
    for_vectors(p.columns - column, [&](Index i, Index n) INLINED {
      Floats sum = load(sums + i);
      if (p.bias) sum += load(p.bias + column + i, n);
      if (p.addend) sum += load(p.addend[row] + column + i, n);
      store(p.c[row] + column + i, sum, n);
    });
  }
}

template <int kRows, int kVectors>
ALWAYS_INLINE void store_tile(const BlockProduct& p, Floats (&sums)[kRows][kVectors], Index first_row, Index column) {
  const auto for_sums = [&](const auto& action) INLINED {
    UNROLLED for (int row = 0; row < kRows; ++row) {
      UNROLLED for (int i = 0; i < kVectors; ++i) action(sums[row][i], row, i * kLanes);
    }
  };
  if (p.columns - column < kVectors * kLanes) {
    float edge[kRows][kVectors * kLanes];
    for_sums([&](Floats sum, int row, int at) { store(edge[row] + at, sum); });
    return store_edge(p, edge[0], kVectors * kLanes, first_row, kRows, column);
  }
  if (p.bias) for_sums([&](Floats& sum, int, int at) { sum += load(p.bias + column + at); });
  if (p.addend) for_sums([&](Floats& sum, int row, int at) { sum += load(p.addend[first_row + row] + column + at); });
  float* targets[kRows];
  UNROLLED for (int row = 0; row < kRows; ++row) targets[row] = p.c[first_row + row] + column;
  for_sums([&](Floats sum, int row, int at) { store(targets[row] + at, sum); });
}

// Every element is summed in the order of k, whatever the tile's shape. So no row's result depends on other rows.
template <Access kAccess, int kRows, int kPanels>
ALWAYS_INLINE void multiply_tile(const BlockProduct& p, const float* const (&a)[kRows], const float* panel,
                                 Index first_row, Index column, Ahead& ahead) {
  constexpr int kVectors = 2 * kPanels;
  const Index depth = p.depth, stride = p.b.stride, a_step = kAccess == Access::kStrided ? p.a_step : 1;
  const Index b_step = kAccess == Access::kStrided ? p.b.step : kPanelWidth;
  Floats sums[kRows][kVectors] = {};
  const auto add_outer_product = [&, next = panel + ahead.distance, next_step = ahead.step](Index k) INLINED {
    Floats b[kVectors];
    UNROLLED for (int i = 0; i < kVectors; ++i) b[i] = load(panel + i / 2 * stride + k * b_step + i % 2 * kLanes);
    UNROLLED for (int row = 0; row < kRows; ++row) {
      const Floats factor = splat(a[row][k * a_step]);
      UNROLLED for (int i = 0; i < kVectors; ++i) sums[row][i] += factor * b[i];
    }
    if constexpr (kAccess == Access::kStreaming) {
      UNROLLED for (int i = 0; i < kPanels; ++i) fetch(next + i * stride + k * next_step);
    } else if constexpr (kAccess == Access::kOnce && kRows > 2) {  // fewer rows would wait for the requests
      UNROLLED for (int i = 0; i < kPanels; ++i) {
        UNROLLED for (int at = 0; at < kPanelWidth; at += kLine) {
          __builtin_prefetch(panel + i * stride + k * b_step + at + kOnceAhead);
        }
      }
    }
  };
  Index k = 0;
  if constexpr (kAccess != Access::kStrided) {
    for (const Index end = at_most(ahead.count, depth); k < end; ++k) fetch(ahead.lines[k]), add_outer_product(k);
    ahead.count = 0;
  }
  // Unrolled by the compiler: by hand, GCC spills the sums.
  _Pragma("GCC unroll 4") for (; k < depth; ++k) add_outer_product(k);
  store_tile(p, sums, first_row, column);
}

// For a tile of a wide block: its own part of c, and a little of the next strip of a.
template <int kRows, int kWidth>
ALWAYS_INLINE void fetch_for_tile(const BlockProduct& p, Index first_row, Index column, Ahead& ahead) {
  const InRows c = (p.addend ? p.addend : InRows(p.c)).from(first_row, column);
  const InRows next = p.a.from(first_row + kRows, 0);
  const Index next_rows = at_most(p.rows - first_row - kRows, kRows);
  UNROLLED for (int row = 0; row < kRows; ++row) {
    UNROLLED for (int i = 0; i < kWidth; i += kLine) ahead.add(c[row] + i);
  }
  for (Index k = 2 * column; k < at_most(2 * (column + kWidth), p.depth); k += kLine) {
    for (Index row = 0; row < next_rows; ++row) ahead.add(next[row] + k);
  }
}

// `rows` rows of a stay in the first cache level, while all panels pass by.
template <Access kAccess, int kRows = kTileRows>
__attribute__((noinline)) void multiply_strip(const BlockProduct& p, Index first_row, Index rows, Ahead& ahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<kAccess, kRows - 1>(p, first_row, rows, ahead);
  }
  constexpr int kPanels = widest_tile(kRows), kWidth = kPanels * kPanelWidth;
  const float* a[kRows];
  UNROLLED for (int row = 0; row < kRows; ++row) a[row] = p.a[first_row + row];
  Index column = 0;
  const float* panel = p.b.first;
  for (; column + kWidth - kPanelWidth < p.columns; column += kWidth, panel += kPanels * p.b.stride) {
    if (kAccess == Access::kDense && p.columns > 2 * kPanelWidth)
      fetch_for_tile<kRows, kWidth>(p, first_row, column, ahead);
    multiply_tile<kAccess, kRows, kPanels>(p, a, panel, first_row, column, ahead);
  }
  if (kPanels > 1 && column < p.columns) multiply_tile<kAccess, kRows, 1>(p, a, panel, first_row, column, ahead);
}

}  // namespace
}  // namespace returnn_tf
