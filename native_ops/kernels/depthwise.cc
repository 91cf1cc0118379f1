#include "kernels/depthwise.h"

#include "kernels/machine.h"
#include "kernels/row_list.h"
#include "kernels/team.h"

namespace returnn_tf {

void depthwise(const Depthwise& conv, float* y) {
  const Simd& simd = active_simd();
  const Index width = conv.channels;
  Team().run_ranges(conv.batch * conv.windows(), 4.0 * conv.taps * width, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const Index first = row / conv.windows() * conv.frames + row % conv.windows();
      simd.sum_of_products(conv.x + first * width, width, conv.w, width, conv.taps, width, y + row * width);
    }
  });
}

void depthwise_gradients(const Depthwise& conv, const float* d_y, float* d_x, float* d_w) {
  const Simd& simd = active_simd();
  const Index width = conv.channels, windows = conv.windows();
  Team team;
  team.run_ranges(conv.batch * conv.frames, 4.0 * conv.taps * width, [&](Index begin, Index end) {
    for (Index row = begin; row < end; ++row) {
      const Index t = row % conv.frames, first_tap = std::max<Index>(t - windows + 1, 0);
      const float* last_window = d_y + (row / conv.frames * windows + t - first_tap) * width;
      simd.sum_of_products(last_window, -width, conv.w + first_tap * width, width,
                           std::min(t + 1, conv.taps) - first_tap, width, d_x + row * width);
    }
  });
  team.run(conv.taps, 4.0 * conv.batch * windows * conv.taps * width, [&](Index tap) {
    std::vector<float> sums(conv.batch * width);
    for (Index b = 0; b < conv.batch; ++b) {
      simd.sum_of_products(conv.x + (b * conv.frames + tap) * width, width, d_y + b * windows * width, width, windows,
                           width, sums.data() + b * width);
    }
    const std::vector<float> ones(conv.batch, 1.0f);
    simd.weighted_sum(RowList<const float>(sums.data(), width, conv.batch).all(), conv.batch, ones.data(), width,
                      d_w + tap * width);
  });
}

}  // namespace returnn_tf
