// Compiled with SIMD_NAME and SIMD_LANES set. Keep the standard library out of this file: see ALWAYS_INLINE.
#include "simd/simd.h"

#include "kernels/lstm_cell.h"
#include "simd/vectors.h"

#define UNROLLED _Pragma("GCC unroll 16")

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
                                     const float* panel) {
  const Floats left = load(panel + k * kPanelWidth), right = load(panel + k * kPanelWidth + kLanes);
  UNROLLED for (int row = 0; row < kRows; ++row) {
    const Floats factor = splat(a[row][k]);
    sums[row][0] += factor * left;
    sums[row][1] += factor * right;
  }
}

template <int kRows>
ALWAYS_INLINE void multiply_tile(const float* const (&a)[kRows], const float* panel, Index depth, InRows addend,
                                 OutRows c, Index columns) {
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
    UNROLLED for (int part = 0; part < kParts; ++part) add_outer_product(sums[part], a, k + part, panel);
  }
  for (; kParts > 1 && k < depth; ++k) add_outer_product(sums[0], a, k, panel);
  const bool is_whole = columns >= kPanelWidth;
  float edge[kRows][kPanelWidth];  // the last tile of a strip may reach beyond c
  UNROLLED for (int row = 0; row < kRows; ++row) {
    UNROLLED for (int half = 0; half < 2; ++half) {
      Floats sum = sums[0][row][half];
      UNROLLED for (int part = 1; part < kParts; ++part) sum += sums[part][row][half];
      if (is_whole && addend) sum += load(addend[row] + half * kLanes);
      store((is_whole ? c[row] : edge[row]) + half * kLanes, sum);
    }
  }
  for (int row = 0; !is_whole && row < kRows; ++row) {
    for (Index i = 0; i < columns; ++i) c[row][i] = addend ? addend[row][i] + edge[row][i] : edge[row][i];
  }
}

// `rows` rows of a stay in the first cache level, while all panels pass by.
template <int kRows = kTileRows>
__attribute__((noinline)) void multiply_strip(const BlockProduct& p, Index first_row, Index rows) {
  if constexpr (kRows > 1) {
    if (rows < kRows) return multiply_strip<kRows - 1>(p, first_row, rows);
  }
  const float* a[kRows];
  UNROLLED for (int row = 0; row < kRows; ++row) a[row] = p.a[first_row + row];
  const Index next_rows = at_most(p.rows - first_row - kRows, kRows);
  Index ahead = p.columns > 4 * kPanelWidth ? 0 : p.depth;
  for (Index column = 0; column < p.columns; column += kPanelWidth) {
    // Each tile fetches a little of the next strip. (Narrow blocks are steps of a recurrence, whose a is at hand.)
    for (Index i = 0; i < kPanelWidth / 8 && ahead < p.depth; ++i, ahead += kLine) {
      for (Index row = 0; row < next_rows; ++row) __builtin_prefetch(p.a[first_row + kRows + row] + ahead, 0, 2);
    }
    multiply_tile(a, p.panels + column * p.depth, p.depth, p.addend.from(first_row, column),
                  p.c.from(first_row, column), p.columns - column);
  }
}

void multiply(const BlockProduct& p) {
  // Strips of nearly equal height, since a flat one at the end would be slow.
  for (Index row = 0, strips = ceil_div(p.rows, kTileRows); strips > 0; --strips) {
    const Index rows = strips > kTileRows ? kTileRows : ceil_div(p.rows - row, strips);
    multiply_strip(p, row, rows);
    row += rows;
  }
}

struct VectorMath {
  static ALWAYS_INLINE Floats sigmoid(Floats x) { return returnn_tf::sigmoid(x); }
  static ALWAYS_INLINE Floats tanh(Floats x) { return returnn_tf::tanh(x); }
};

ALWAYS_INLINE Gates<Floats> load_gates(const float* source, Index stride, Index count) {
  return {load(source, count), load(source + stride, count), load(source + 2 * stride, count),
          load(source + 3 * stride, count)};
}

ALWAYS_INLINE void store_gates(float* target, Index stride, const Gates<Floats>& gates, Index count) {
  store(target, gates.candidate, count);
  store(target + stride, gates.input, count);
  store(target + 2 * stride, gates.forget, count);
  store(target + 3 * stride, gates.output, count);
}

void lstm_cells(const Cells& p) {
  const Index stride = p.gate_stride;
  for (Index row = 0; row < p.rows; ++row) {
    for (Index unit = 0; unit < p.units; unit += kLanes) {
      const Index count = p.units - unit;
      float* gates = p.gates[row] + unit;
      const Gates<Floats> active = activate_gates<VectorMath>(load_gates(gates, stride, count));
      const Floats c = cell_state(active, load(p.previous_c[row] + unit, count));
      store_gates(gates, stride, active, count);
      store(p.c[row] + unit, c, count);
      store(p.y[row] + unit, cell_output<VectorMath>(active, c), count);
    }
  }
}

// The forward pass is long ago, and a block's rows are too short for the processor to see a pattern.
ALWAYS_INLINE void prefetch_row(const CellGradients& p, Index row) {
  for (Index unit = 0; unit < p.units; unit += kLine) {
    for (Index gate = 0; gate < 4; ++gate) {
      __builtin_prefetch(p.gates[row] + gate * p.gate_stride + unit);
      __builtin_prefetch(p.d_gates[row] + gate * p.gate_stride + unit, 1);
    }
    __builtin_prefetch(p.previous_c[row] + unit);
    __builtin_prefetch(p.d_y[row] + unit);
  }
}

void lstm_cell_gradients(const CellGradients& p) {
  const Index stride = p.gate_stride;
  for (Index row = 0; row < p.rows; ++row) {
    if (row + 2 < p.rows) prefetch_row(p, row + 2);
    for (Index unit = 0; unit < p.units; unit += kLanes) {
      const Index count = p.units - unit;
      const Gates<Floats> gates = load_gates(p.gates[row] + unit, stride, count);
      const Floats previous_c = load(p.previous_c[row] + unit, count), c = load(p.c[row] + unit, count);
      const Floats d_y = load(p.d_y[row] + unit, count) + load(p.d_y_from_next_step[row] + unit, count);
      const auto d = cell_gradient<VectorMath>(gates, previous_c, c, d_y, load(p.d_c[row] + unit, count));
      store_gates(p.d_gates[row] + unit, stride, d.gates, count);
      store(p.d_c[row] + unit, d.previous_c, count);
    }
  }
}

}  // namespace

const Simd SIMD_NAME = {kPanelWidth, multiply, lstm_cells, lstm_cell_gradients};

}  // namespace returnn_tf
