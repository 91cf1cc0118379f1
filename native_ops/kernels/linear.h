// y = x @ w + b on the rows where a mask is set. Other rows are never read, and come out as 0.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct Linear {
  Index rows, inputs, outputs;  // R, F, G
  const bool* mask;             // [R]
};

// x: [R, F]. w: [F, G]. b: [G]. y: [R, G]. Each gradient has the shape of its value.
void linear_forward(const Linear& linear, const float* x, const float* w, const float* b, float* y);
void linear_input_gradient(const Linear& linear, const float* w, const float* d_y, float* d_x);
void linear_weight_gradients(const Linear& linear, const float* x, const float* d_y, float* d_w, float* d_b);

}  // namespace returnn_tf
