// y = (x - mean) / sqrt(variance + epsilon) * scale + bias, for each row.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct LayerNorm {
  Index rows, width;   // R, F
  const float* x;      // [R, F]
  const float* scale;  // [F]
  float epsilon;
};

// bias: [F]. y: [R, F], may be x. Each gradient has the shape of its value, and d_x may be d_y.
void layer_norm(const LayerNorm& norm, const float* bias, float* y);
void layer_norm_gradients(const LayerNorm& norm, const float* d_y, float* d_x, float* d_scale, float* d_bias);

}  // namespace returnn_tf
