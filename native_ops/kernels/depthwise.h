// A convolution over time that keeps the channels apart: y[t] = sum(w[k] * x[t + k]).
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct Depthwise {
  Index batch, frames, channels, taps;  // B, T, C, K
  const float* x;                       // [B, T, C]
  const float* w;                       // [K, C]

  Index windows() const { return frames - taps + 1; }
};

// y: [B, windows, C]. Each gradient has the shape of its value.
void depthwise(const Depthwise& conv, float* y);
void depthwise_gradients(const Depthwise& conv, const float* d_y, float* d_x, float* d_w);

}  // namespace returnn_tf
