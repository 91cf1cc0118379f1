// What the forward and the backward pass do in a step. Both paths run either pass in the same way:
//
//   1. Multiply `factor(step)`, which the step before wrote, by the recurrent weights.
//   2. For each row and unit, `finish` what `fetch` has read, given that unit's share of the product.
//
// `fetch` does not need the product, so it can wait for memory while that is computed.
#pragma once

#include "cuda/plan.h"
#include "kernels/lstm_cell.h"

namespace returnn_tf::cuda {

constexpr int kGates = 4;

struct ScalarMath {
  static __device__ float sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }
  static __device__ float tanh(float x) { return tanhf(x); }
};

// y or c, before or after any frame.
struct States {
  const float* initial;  // [B, N]
  const float* frames;   // [T, B, N]

  __device__ float before(Visit visit, Index n, Index unit) const {
    return visit.previous < 0 ? initial[~visit.previous * n + unit] : frames[visit.previous * n + unit];
  }
};

// Of a matrix [rows, 4N].
__device__ inline Gates<float> load_gates(const float* matrix, Index n, Index row, Index unit) {
  const float* first = matrix + row * kGates * n + unit;
  return {first[0], first[n], first[2 * n], first[3 * n]};
}

__device__ inline void store_gates(float* matrix, Index n, Index row, Index unit, const Gates<float>& gates) {
  float* first = matrix + row * kGates * n + unit;
  first[0] = gates.candidate;
  first[n] = gates.input;
  first[2 * n] = gates.forget;
  first[3 * n] = gates.output;
}

// The left side of a step's product. For the step's further rows, the product counts as 0.
struct Factor {
  const float* data;  // [rows, N] forward, [rows, 4N] backward
  int rows;
};

// The product is previous y [rows, N] @ w, which gives a sum for each gate.
struct ForwardPass {
  static constexpr bool kIsBackward = false;

  struct Operands {
    int frame;
    Gates<float> x;
    float previous_c;
  };

  int units;
  const Visit* visits;
  const float *w, *x;
  States all_c;
  float *y, *c, *gates;
  float* packed_previous_y;  // [real frames, N], in the order of the visits. The first step's are there already

  __host__ __device__ Factor factor(Step step) const {
    return {packed_previous_y + Index(step.begin) * units, step.rows};
  }

  // What element k of the factor's row is multiplied by, in the sum for this gate and unit.
  __device__ float weight(Index gate, Index unit, Index k) const { return w[(k * kGates + gate) * units + unit]; }

  __device__ Operands fetch(Step step, int row, int unit) const {
    const Visit visit = visits[step.begin + row];
    return {visit.frame, load_gates(x, units, visit.frame, unit), all_c.before(visit, units, unit)};
  }

  __device__ void finish(Step step, int row, int unit, const Operands& in, const Gates<float>& sums) const {
    const Index n = units;
    const Gates<float> active =
        activate_gates<ScalarMath, float>({in.x.candidate + sums.candidate, in.x.input + sums.input,
                                           in.x.forget + sums.forget, in.x.output + sums.output});
    const float new_c = cell_state(active, in.previous_c), new_y = cell_output<ScalarMath>(active, new_c);
    if (row < step.next_rows) packed_previous_y[(step.begin + step.rows + row) * n + unit] = new_y;
    store_gates(gates, n, in.frame, unit, active);
    c[in.frame * n + unit] = new_c;
    y[in.frame * n + unit] = new_y;
  }
};

// The product is the next step's d_gates [rows, 4N] @ transposed w. The four sums add up to the gradient of y.
struct BackwardPass {
  static constexpr bool kIsBackward = true;

  struct Operands {
    int frame;
    Gates<float> gates;
    float previous_c, c, d_y, d_c;
  };

  int units, batch;
  const Visit* visits;
  const float *w, *gates, *d_y;
  States all_c;
  float* d_x;
  float* d_c;             // [B, N]: starts as the gradient of the last c, and ends as that of c0
  float* packed_d_gates;  // [real frames, 4N], in the order of the visits

  __host__ __device__ Factor factor(Step step) const {
    return {packed_d_gates + Index(step.begin + step.rows) * kGates * units, step.next_rows};
  }

  // What element k of this gate in the factor's row is multiplied by, in the sum for this unit.
  __device__ float weight(Index gate, Index unit, Index k) const { return w[(unit * kGates + gate) * units + k]; }

  __device__ Operands fetch(Step step, int row, int unit) const {
    const Index n = units;
    const Visit visit = visits[step.begin + row];
    return {visit.frame,
            load_gates(gates, n, visit.frame, unit),
            all_c.before(visit, n, unit),
            all_c.frames[visit.frame * n + unit],
            d_y[visit.frame * n + unit],
            d_c[visit.frame % batch * n + unit]};
  }

  __device__ void finish(Step step, int row, int unit, const Operands& in, const Gates<float>& sums) const {
    const Index n = units;
    const float all_d_y = in.d_y + (sums.candidate + sums.input) + (sums.forget + sums.output);
    const CellGradient<float> d = cell_gradient<ScalarMath>(in.gates, in.previous_c, in.c, all_d_y, in.d_c);
    store_gates(packed_d_gates, n, step.begin + row, unit, d.gates);
    store_gates(d_x, n, in.frame, unit, d.gates);
    d_c[in.frame % batch * n + unit] = d.previous_c;
  }
};

}  // namespace returnn_tf::cuda
