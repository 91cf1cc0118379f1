// The LSTM's gates, and one step of its recurrence.
#pragma once

#include "kernels/lstm_cell.h"
#include "simd/product.h"
#include "simd/simd.h"
#include "simd/vectors.h"

namespace returnn_tf {
namespace {

struct VectorMath {
  static ALWAYS_INLINE Floats sigmoid(Floats x) { return returnn_tf::sigmoid(x); }
  static ALWAYS_INLINE Floats tanh(Floats x) { return quick_tanh(x); }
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

// `count` units of a few rows, to whose terms `sums` are added if there are some. Two passes, as the processor cannot
// overlap the iterations of one whose operations form a single long chain.
ALWAYS_INLINE void finish_cells(const Cells& p, InRows sums, Strip strip, Index unit, Index count) {
  Floats c[kTileRows];
  Gates<Floats> active[kTileRows];
  for (Index i = 0, row = strip.row; i < strip.rows; ++i, ++row) {
    Gates<Floats> gates = load_gates(p.terms[row] + unit, p.gate_stride, count);
    if (sums) {
      const Gates<Floats> more = load_gates(sums[i], kLanes, kLanes);
      gates = {gates.candidate + more.candidate, gates.input + more.input, gates.forget + more.forget,
               gates.output + more.output};
    }
    gates = activate_gates<VectorMath>(gates);
    if (p.gates) store_gates(p.gates[row] + unit, p.gate_stride, gates, count);
    active[i].output = gates.output;
    c[i] = cell_state(gates, load(p.previous_c[row] + unit, count));
  }
  for (Index i = 0, row = strip.row; i < strip.rows; ++i, ++row) {
    store(p.c[row] + unit, c[i], count);
    store(p.y[row] + unit, cell_output<VectorMath>(active[i], c[i]), count);
  }
}

void lstm_cells(const Cells& cells) {
  const Cells p = cells;  // a copy, which no store can change
  for_strips(p.rows, [&](Strip strip) {
    for_vectors(p.units,
                [&](Index i, Index n) INLINED { finish_cells(p, p.sums.from(strip.row, 4 * i), strip, i, n); });
  });
}

ALWAYS_INLINE void fetch_cells(const Cells& p, Strip strip, Index unit, Ahead& ahead) {
  for (Index row = strip.row; row < strip.row + strip.rows; ++row) {
    UNROLLED for (int gate = 0; gate < 4; ++gate) ahead.add(p.terms[row] + gate * p.gate_stride + unit);
    ahead.add(p.c[row] + unit);
    ahead.add(p.y[row] + unit);
  }
}

// The four gates of a vector of units are two panels. Their sums go from the product straight into the cells.
void lstm_advance(const Cells& cells, const Recurrence& recurrence) {
  const Cells p = cells;
  const Index depth = recurrence.depth, group_size = 2 * kPanelWidth * depth;
  alignas(64) float sums[kTileRows][4 * kLanes];
  float* sum_rows[kTileRows];
  for (int row = 0; row < kTileRows; ++row) sum_rows[row] = sums[row];
  for (Index i = 0, groups = ceil_div(p.units, kLanes); i < groups; ++i) {
    const Index group = recurrence.backwards ? groups - 1 - i : i, unit = group * kLanes;
    const bool is_new_line = i == 0 || (recurrence.backwards ? unit + kLanes : unit) % kLine == 0;
    const Panels w = {recurrence.w + group * group_size, group_size / 2, kPanelWidth};
    for_strips(p.rows, [&](Strip strip) {
      Ahead ahead;
      if (is_new_line) fetch_cells(p, strip, unit, ahead);
      BlockProduct product = {strip.rows, depth, 4 * kLanes, recurrence.previous_y.from(strip.row, 0),
                              w,          {},    {sum_rows}};
      product.cut = recurrence.cut;
      stream_strip(product, 0, strip, recurrence.backwards ? -group_size : group_size, ahead);
      if (unit + kLanes <= p.units) return finish_cells(p, {sum_rows}, strip, unit, kLanes);
      finish_cells(p, {sum_rows}, strip, unit, p.units - unit);
    });
  }
}

// The forward pass is long ago, and a block's rows are too short for the processor to see a pattern.
ALWAYS_INLINE void fetch_gradients(const CellGradients& p, Index row, Ahead& ahead) {
  for (Index unit = 0; unit < p.units; unit += kLine) {
    UNROLLED for (int gate = 0; gate < 4; ++gate) {
      ahead.add(p.gates[row] + gate * p.gate_stride + unit);
      ahead.add(p.d_gates[row] + gate * p.gate_stride + unit);
    }
    ahead.add(p.previous_c[row] + unit);
    ahead.add(p.d_y[row] + unit);
  }
}

ALWAYS_INLINE void differentiate_cells(const CellGradients& p, Index row, Index first_unit, Index units) {
  for_vectors(units, [&](Index i, Index count) INLINED {
    const Index unit = first_unit + i;
    const Gates<Floats> gates = load_gates(p.gates[row] + unit, p.gate_stride, count);
    const Floats previous_c = load(p.previous_c[row] + unit, count), c = load(p.c[row] + unit, count);
    const Floats d_y = load(p.d_y[row] + unit, count) + load(p.d_y_from_next_step[row] + unit, count);
    const auto d = cell_gradient<VectorMath>(gates, previous_c, c, d_y, load(p.d_c[row] + unit, count));
    store_gates(p.d_gates[row] + unit, p.gate_stride, d.gates, count);
    store(p.d_c[row] + unit, d.previous_c, count);
  });
}

void lstm_cell_gradients(const CellGradients& gradients) {
  const CellGradients p = gradients;
  for (Index row = 0; row < p.rows; ++row) differentiate_cells(p, row, 0, p.units);
}

void lstm_retreat(const CellGradients& gradients, const BlockProduct& product, Index part, bool backwards) {
  const CellGradients p = gradients;
  const Index next = (backwards ? -2 : 2) * product.b.stride;
  stream_panels(product, part, next, [&](Strip strip, Ahead& ahead, const auto& multiply) {
    for (Index row = strip.row; row < strip.row + strip.rows; ++row) fetch_gradients(p, row, ahead);
    multiply();
    for (Index row = strip.row; row < strip.row + strip.rows; ++row) differentiate_cells(p, row, 0, p.units);
  });
  for (Index row = product.rows; row < p.rows; ++row) differentiate_cells(p, row, 0, p.units);
}

}  // namespace
}  // namespace returnn_tf
