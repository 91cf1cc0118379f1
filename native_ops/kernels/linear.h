// y = addend + x @ w + b. On rows that are not real, x is never read, and y is the addend.
#pragma once

#include <vector>

#include "kernels/rows.h"

namespace returnn_tf {

struct Linear {
  Index rows, inputs, outputs;  // R, F, G
  std::vector<Index> real;      // ascending
};

struct Weights {
  const float* w;       // [F, G]
  const float* packed;  // from `pack_weights`, or null
  Index packed_size;
};

// For products with the same weights in every step of a loop. `transposed` packs them for the input gradient.
Index packed_weights_size(Index inputs, Index outputs, bool transposed);
void pack_weights(Index inputs, Index outputs, const float* w, bool transposed, float* packed);

// x: [R, F]. b: [G] or null. addend: [R, G], null or y. y: [R, G]. Each gradient has the shape of its value.
void linear_forward(const Linear& linear, const float* x, Weights weights, const float* b, const float* addend,
                    float* y);
void linear_input_gradient(const Linear& linear, Weights weights, const float* d_y, float* d_x);
void linear_weight_gradients(const Linear& linear, const float* x, const float* d_y, float* d_w, float* d_b);

// A loop logs the real rows of x and d_y of each step, side by side, and gets the weight gradients from one product.
// log: [real rows, F + G].
void log_rows(const Linear& linear, const float* x, const float* d_y, float* log);
void logged_weight_gradients(Index rows, Index inputs, Index outputs, const float* log, float* d_w, float* d_b);

}  // namespace returnn_tf
