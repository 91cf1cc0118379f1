// Layer norm of one row.
#pragma once

#include "simd/simd.h"
#include "simd/vectors.h"

namespace returnn_tf {
namespace {

struct Moments {
  float mean, inverse_deviation;

  ALWAYS_INLINE Floats standardized(const float* x, Index count) const {
    return (load(x, count) - mean) * inverse_deviation;
  }
};

ALWAYS_INLINE Moments moments(const float* x, float epsilon, Index width) {
  Floats sums = {}, squares = {};
  for_vectors(width, [&](Index i, Index n) { sums += load(x + i, n); });
  const float mean = sum_of(sums) / width;
  for_vectors(width, [&](Index i, Index n) {
    const Floats centred = first_lanes(n) ? load(x + i, n) - mean : Floats{};
    squares += centred * centred;
  });
  return {mean, 1 / __builtin_sqrtf(sum_of(squares) / width + epsilon)};
}

void layer_norm(const float* x, const float* scale, const float* bias, float epsilon, Index width, float* y) {
  const Moments row = moments(x, epsilon, width);
  for_vectors(width, [=](Index i, Index n) {
    store(y + i, row.standardized(x + i, n) * load(scale + i, n) + load(bias + i, n), n);
  });
}

void layer_norm_gradient(const float* x, const float* scale, float epsilon, const float* d_y, Index width, float* d_x,
                         float* d_scale, float* d_bias) {
  const Moments row = moments(x, epsilon, width);
  Floats sums = {}, products = {};
  for_vectors(width, [&](Index i, Index n) {
    const Floats z = row.standardized(x + i, n), d = load(d_y + i, n), d_z = d * load(scale + i, n);
    sums += d_z;
    products += d_z * z;
    store(d_scale + i, load(d_scale + i, n) + d * z, n);
    store(d_bias + i, load(d_bias + i, n) + d, n);
  });
  const float mean = sum_of(sums) / width, slope = sum_of(products) / width;
  for_vectors(width, [=](Index i, Index n) {
    const Floats d_z = load(d_y + i, n) * load(scale + i, n);
    store(d_x + i, (d_z - mean - slope * row.standardized(x + i, n)) * row.inverse_deviation, n);
  });
}

}  // namespace
}  // namespace returnn_tf
