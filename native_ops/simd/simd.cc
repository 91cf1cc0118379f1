// Compiled with SIMD_NAME and SIMD_LANES set. Keep the standard library out of this file: see ALWAYS_INLINE.
#include "simd/simd.h"

#include "kernels/lstm_cell.h"
#include "simd/activations.h"
#include "simd/normalization.h"
#include "simd/product.h"
#include "simd/softmax.h"
#include "simd/vectors.h"

namespace returnn_tf {
namespace {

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

// Two passes, as the processor cannot overlap the iterations of one whose operations form a single long chain.
void lstm_cells(const Cells& cells) {
  const Cells p = cells;  // a copy, which no store can change
  for (Index row = 0; row < p.rows; ++row) {
    float *gates = p.gates[row], *c = p.c[row];
    const float* previous_c = p.previous_c[row];
    for_vectors(
        p.units, [&](Index i, Index n) __attribute__((always_inline)) {
          const Gates<Floats> active = activate_gates<VectorMath>(load_gates(gates + i, p.gate_stride, n));
          store_gates(gates + i, p.gate_stride, active, n);
          store(c + i, cell_state(active, load(previous_c + i, n)), n);
        });
  }
  for (Index row = 0; row < p.rows; ++row) {
    const float *gates = p.gates[row], *c = p.c[row];
    float* y = p.y[row];
    for_vectors(
        p.units, [&](Index i, Index n) __attribute__((always_inline)) {
          store(y + i, cell_output<VectorMath>(load_gates(gates + i, p.gate_stride, n), load(c + i, n)), n);
        });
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

const Simd SIMD_NAME = {kPanelWidth,
                        multiply,
                        dots,
                        weighted_sum,
                        sum_of_products,
                        lstm_cells,
                        lstm_cell_gradients,
                        activate,
                        activation_gradient,
                        additive_energy,
                        additive_energy_gradient,
                        layer_norm,
                        layer_norm_gradient,
                        normalizer,
                        softmax,
                        softmax_gradient,
                        shifted,
                        scaled_exp,
                        first_above};

}  // namespace returnn_tf
