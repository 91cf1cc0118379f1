// Batches of matrix products between arrays of any layout, so that nothing is transposed first.
#pragma once

#include "kernels/broadcast.h"

namespace returnn_tf {

// The axes of an array have labels. Each label is in at least two of the three arrays.

struct Labelled {
  Shape shape;
  std::vector<int> labels;
};

// Throws if the labels or sizes do not fit.
Shape contracted_shape(const Labelled& a, const Labelled& b, const std::vector<int>& c_labels);

// c = the sum of a * b over the labels that c lacks.
void contract(const float* a, const Labelled& a_axes, const float* b, const Labelled& b_axes, float* c,
              const Labelled& c_axes);

}  // namespace returnn_tf
