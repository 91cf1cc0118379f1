// Functions of single elements.
#pragma once

#include "simd/simd.h"

namespace returnn_tf {

// All arrays hold `count` floats, and the last may be one of the others. `seen` is x for swish, and y for the rest.
void activate(Activation kind, Index count, const float* x, float* y);
void activation_gradient(Activation kind, Index count, const float* seen, const float* d_y, float* d_x);

}  // namespace returnn_tf
