// Functions of single elements, and of pairs of them.
#pragma once

#include "simd/simd.h"

namespace returnn_tf {

// All arrays hold `count` floats, and the last may be one of the others. `seen` is x for swish, and y for the rest.
void activate(Activation kind, Index count, const float* x, float* y);
void activation_gradient(Activation kind, Index count, const float* seen, const float* d_y, float* d_x);

// The first half of each row times the sigmoid of the second. x and d_x: [rows, 2 * width]. y and d_y: [rows, width].
void gate(Index rows, Index width, const float* x, float* y);
void gate_gradient(Index rows, Index width, const float* x, const float* d_y, float* d_x);

}  // namespace returnn_tf
