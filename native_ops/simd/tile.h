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
constexpr int widest_tile(int rows) { return rows <= 2 ? 4 : rows <= 6 ? 2 : 1; }
constexpr Index upper_strip(Index rows) { return (rows + 1) / 2; }
#else
constexpr int kTileRows = 6;
constexpr int widest_tile(int rows) { return rows == 1 ? 4 : rows <= 3 ? 2 : 1; }
// Four rows have only eight sums, too few to hide the latency of adding. Three rows have twelve.
constexpr Index upper_strip(Index rows) { return rows <= 9 ? rows - 3 : (rows + 1) / 2; }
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

// What a tile's sums are added to.
struct Addends {
  InRows rows;
  const float* bias;
};

// The last tile of a strip may reach beyond c.
__attribute__((noinline)) void store_edge(const BlockProduct& p, const Addends& add, const float* sums, Index stride,
                                          Index first_row, Index rows, Index column) {
  for (Index row = first_row; row < first_row + rows; ++row, sums += stride) {
    for_vectors(p.columns - column, [&](Index i, Index n) INLINED {
      Floats sum = load(sums + i);
      if (add.bias) sum += load(add.bias + column + i, n);
      if (add.rows) sum += load(add.rows[row] + column + i, n);
      store(p.c[row] + column + i, sum, n);
    });
  }
}

template <int kRows, int kVectors>
ALWAYS_INLINE void store_tile(const BlockProduct& p, const Addends& add, Floats (&sums)[kRows][kVectors],
                              Index first_row, Index column) {
  const auto for_sums = [&](const auto& action) INLINED {
    UNROLLED for (int row = 0; row < kRows; ++row) {
      UNROLLED for (int i = 0; i < kVectors; ++i) action(sums[row][i], row, i * kLanes);
    }
  };
  if (p.columns - column < kVectors * kLanes) {
    float edge[kRows][kVectors * kLanes];
    for_sums([&](Floats sum, int row, int at) { store(edge[row] + at, sum); });
    return store_edge(p, add, edge[0], kVectors * kLanes, first_row, kRows, column);
  }
  if (add.bias) for_sums([&](Floats& sum, int, int at) { sum += load(add.bias + column + at); });
  if (const InRows addend = add.rows.from(first_row, column)) {
    for_sums([&](Floats& sum, int row, int at) { sum += load(addend[row] + at); });
  }
  const OutRows c = p.c.from(first_row, column);
  float* targets[kRows];
  UNROLLED for (int row = 0; row < kRows; ++row) targets[row] = c[row];
  for_sums([&](Floats sum, int row, int at) { store(targets[row] + at, sum); });
}

// The shorter factor stays in registers, while the other passes through one.
template <int kRows, int kVectors, typename Left, typename Right>
ALWAYS_INLINE void add_outer_product(Floats (&sums)[kRows][kVectors], const Left& left, const Right& right) {
  if constexpr (kRows < kVectors) {
    UNROLLED for (int i = 0; i < kVectors; ++i) {
      const Floats b = right(i);
      UNROLLED for (int row = 0; row < kRows; ++row) sums[row][i] += left(row) * b;
    }
  } else {
    Floats b[kVectors];
    UNROLLED for (int i = 0; i < kVectors; ++i) b[i] = right(i);
    UNROLLED for (int row = 0; row < kRows; ++row) {
      const Floats a = left(row);
      UNROLLED for (int i = 0; i < kVectors; ++i) sums[row][i] += a * b[i];
    }
  }
}

// Every element is summed in the order of k, whatever the tile's shape. So no row's result depends on other rows.
template <Access kAccess, int kRows, int kPanels>
ALWAYS_INLINE void multiply_tile(const BlockProduct& p, const float* const (&a)[kRows], const float* panel,
                                 Index first_row, Index column, Index begin, Index end, const Ahead& ahead) {
  constexpr int kVectors = 2 * kPanels;
  const Index stride = p.b.stride, a_step = kAccess == Access::kStrided ? p.a_step : 1;
  const Index b_step = kAccess == Access::kStrided ? p.b.step : kPanelWidth;
  Floats sums[kRows][kVectors] = {};
  const auto add_step = [&, next = panel + ahead.distance, next_step = ahead.step](Index k) INLINED {
    add_outer_product(
        sums, [&](int row) INLINED { return splat(a[row][k * a_step]); },
        [&](int i) INLINED { return load(panel + i / 2 * stride + k * b_step + i % 2 * kLanes); });
    if constexpr (kAccess == Access::kStreaming) {
      UNROLLED for (int i = 0; i < kPanels; ++i) fetch(next + i * stride + k * next_step);
    } else if constexpr (kAccess == Access::kOnce && kRows > 2) {  // fewer rows would wait for the requests
      UNROLLED for (int i = 0; i < kPanels; ++i) {
        const float* later = panel + i * stride + k * b_step + kOnceAhead;
        UNROLLED for (int at = 0; at < kPanelWidth; at += kLine) fetch(later + at);
      }
    }
  };
  Index k = begin;
  if constexpr (kAccess != Access::kStrided) {
    for (const Index last = at_most(ahead.count, end); k < last; ++k) fetch(ahead.lines[k]), add_step(k);
  }
  // Unrolled by the compiler: by hand, GCC spills the sums.
  _Pragma("GCC unroll 4") for (; k < end; ++k) add_step(k);
  store_tile(p, begin == 0 ? Addends{p.addend, p.bias} : Addends{p.c, nullptr}, sums, first_row, column);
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

// From a column on: tiles of kPanels, and narrower ones for what is left.
template <Access kAccess, int kRows, int kPanels>
ALWAYS_INLINE void multiply_tiles(const BlockProduct& p, const float* const (&a)[kRows], Index first_row, Index column,
                                  Ahead& ahead) {
  constexpr int kWidth = kPanels * kPanelWidth;
  for (; column + kWidth - kPanelWidth < p.columns; column += kWidth) {
    if (kAccess == Access::kDense && p.columns > 2 * kPanelWidth)
      fetch_for_tile<kRows, kWidth>(p, first_row, column, ahead);
    const float* panel = p.b.first + column / kPanelWidth * p.b.stride;
    const Index cut = kAccess == Access::kStreaming || kAccess == Access::kOnce ? p.cut : 0;
    for (Index begin = 0, end = cut ? cut : p.depth;; begin = end, end = p.depth) {
      multiply_tile<kAccess, kRows, kPanels>(p, a, panel, first_row, column, begin, end, ahead);
      if (end == p.depth) break;
    }
    ahead.count = 0;
  }
  if constexpr (kPanels > 1) multiply_tiles<kAccess, kRows, kPanels / 2>(p, a, first_row, column, ahead);
}

// `rows` rows of a stay in the first cache level, while all panels pass by.
template <Access kAccess, int kRows = kTileRows>
__attribute__((noinline)) void multiply_strip(const BlockProduct& p, Index first_row, Index rows, Ahead& ahead) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<kAccess, kRows - 1>(p, first_row, rows, ahead);
  }
  const float* a[kRows];
  const InRows strip = p.a.from(first_row, 0);
  UNROLLED for (int row = 0; row < kRows; ++row) a[row] = strip[row];
  multiply_tiles<kAccess, kRows, widest_tile(kRows)>(p, a, first_row, 0, ahead);
}

}  // namespace
}  // namespace returnn_tf
