#include "kernels/depthwise.h"

#include "kernels/copies.h"
#include "kernels/machine.h"
#include "kernels/memory.h"
#include "kernels/row_list.h"
#include "kernels/team.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskFrames = 64, kTaskTaps = 16;

// Calls task(b, first, count) for nearly equal parts of the `size` results of each sequence.
template <typename Task>
void for_parts(Team& team, const Depthwise& conv, Index size, Index limit, const Task& task) {
  const Index parts = ceil_div(size, limit);
  team.run(conv.batch * parts, 2.0 * conv.batch * conv.frames * conv.taps * conv.channels, [&](Index i) {
    const Index first = size * (i % parts) / parts;
    task(i / parts, first, size * (i % parts + 1) / parts - first);
  });
}

}  // namespace

void depthwise(const Depthwise& conv, float* y) {
  const Simd& simd = active_simd();
  const Index width = conv.channels, windows = conv.windows();
  Team team;
  for_parts(team, conv, windows, kTaskFrames, [&](Index b, Index t, Index count) {
    const float* x = conv.x + (b * conv.frames + t) * width;
    simd.sliding_sums(x, width, conv.w, conv.taps, width, count, y + (b * windows + t) * width);
  });
}

void depthwise_gradients(const Depthwise& conv, const float* d_y, float* d_x, float* d_w) {
  const Simd& simd = active_simd();
  const Index width = conv.channels, windows = conv.windows(), earlier = conv.taps - 1;
  Team team;
  for_parts(team, conv, conv.frames, kTaskFrames, [&](Index b, Index t, Index count) {
    const Buffer padded((earlier + count) * width);  // the windows that these frames are in, or 0 where there is none
    slice_block(windows, earlier + count, width, t - earlier, 0, d_y + b * windows * width, padded.get());
    float* results = d_x + (b * conv.frames + t) * width;
    simd.sliding_sums(padded.get() + earlier * width, -width, conv.w, conv.taps, width, count, results);
  });

  const Index size = conv.taps * width;
  const Buffer by_sequence(conv.batch * size);
  for_parts(team, conv, conv.taps, kTaskTaps, [&](Index b, Index tap, Index count) {
    const float* x = conv.x + (b * conv.frames + tap) * width;
    float* results = by_sequence.get() + b * size + tap * width;
    simd.sliding_sums(x, width, d_y + b * windows * width, windows, width, count, results);
  });
  const std::vector<float> ones(conv.batch, 1.0f);
  simd.weighted_sum(RowList<const float>(by_sequence.get(), size, conv.batch).all(), conv.batch, ones.data(), size,
                    d_w);
}

}  // namespace returnn_tf
