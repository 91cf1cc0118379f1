#include "kernels/layer_norm.h"

#include <vector>

#include "kernels/machine.h"
#include "kernels/team.h"

namespace returnn_tf {

void layer_norm(const LayerNorm& norm, const float* bias, float* y) {
  const Simd& simd = active_simd();
  Team().run_ranges(norm.rows, 16.0 * norm.width, [&](Index begin, Index end) {
    for (Index at = begin * norm.width; at < end * norm.width; at += norm.width) {
      simd.layer_norm(norm.x + at, norm.scale, bias, norm.epsilon, norm.width, y + at);
    }
  });
}

void layer_norm_gradients(const LayerNorm& norm, const float* d_y, float* d_x, float* d_scale, float* d_bias) {
  const Simd& simd = active_simd();
  // Each part of the rows has sums of its own, so that the order of adding does not depend on the threads.
  const Index width = norm.width, parts = std::min<Index>(ceil_div(norm.rows, 32), 64);
  std::vector<float> sums(parts * 2 * width);
  Team().run(parts, 32.0 * norm.rows * width, [&](Index part) {
    float* own = sums.data() + part * 2 * width;
    for (Index row = norm.rows * part / parts; row < norm.rows * (part + 1) / parts; ++row) {
      const Index at = row * width;
      simd.layer_norm_gradient(norm.x + at, norm.scale, norm.epsilon, d_y + at, width, d_x + at, own, own + width);
    }
  });
  const std::vector<float> ones(width, 1.0f);
  simd.sum_of_products(sums.data(), 2 * width, ones.data(), 0, parts, width, d_scale);
  simd.sum_of_products(sums.data() + width, 2 * width, ones.data(), 0, parts, width, d_bias);
}

}  // namespace returnn_tf
