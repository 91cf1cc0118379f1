#include "kernels/legacy_lstm.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "kernels/lstm.h"

namespace returnn_tf {
namespace {

using Floats = std::vector<float>;

// The two LSTMs differ only where a sequence resumes after a masked frame. Between such cuts, one can do for the other.
std::vector<Index> cuts(const LegacyLstm& lstm) {
  std::vector<Index> frames = {0};
  for (Index t = 1; t < lstm.frames; ++t) {
    const float* mask = lstm.mask + t * lstm.batch;
    if (!std::equal(mask, mask + lstm.batch, mask - lstm.batch, std::less_equal<>())) frames.push_back(t);
  }
  frames.push_back(lstm.frames);
  return frames;
}

Lstm piece(const LegacyLstm& lstm, Index begin, Index end, const float* y, const float* c, const Floats& zeros) {
  const Index before = (begin - 1) * lstm.batch * lstm.units;
  return {end - begin,
          lstm.batch,
          lstm.units,
          lstm.w,
          begin ? y + before : zeros.data(),
          begin ? c + before : lstm.c0,
          lstm.mask + begin * lstm.batch,
          0,
          1};
}

Floats cells_from_gates(const LegacyLstm& lstm, const float* gates) {
  const Index n = lstm.units;
  Floats c(lstm.frames * lstm.batch * n);
  for (Index frame = 0; frame < lstm.frames * lstm.batch; ++frame, gates += 4 * n) {
    const float* before = frame < lstm.batch ? lstm.c0 + frame * n : c.data() + (frame - lstm.batch) * n;
    for (Index i = 0; i < n; ++i) {
      c[frame * n + i] = lstm.mask[frame] != 0 ? gates[2 * n + i] * before[i] + gates[n + i] * gates[i] : before[i];
    }
  }
  return c;
}

void add(const Floats& values, float* sums) { std::transform(values.begin(), values.end(), sums, sums, std::plus<>()); }

}  // namespace

void legacy_lstm_forward(const LegacyLstm& lstm, const float* x, float* y, float* gates, float* last_c) {
  const Index state = lstm.batch * lstm.units;
  const std::vector<Index> at = cuts(lstm);
  Floats zeros(state), c(lstm.frames * state);
  for (size_t i = 0; i + 1 < at.size(); ++i) {
    const Index offset = at[i] * state;
    lstm_forward(piece(lstm, at[i], at[i + 1], y, c.data(), zeros), x + 4 * offset,
                 {y + offset, c.data() + offset, gates + 4 * offset}, last_c);
  }
}

void legacy_lstm_backward(const LegacyLstm& lstm, const float* y, const float* gates, const float* d_y,
                          const float* d_last_c, float* d_x, float* d_w, float* d_c0) {
  const Index state = lstm.batch * lstm.units;
  const std::vector<Index> at = cuts(lstm);
  const Floats zeros(state), c = cells_from_gates(lstm, gates);
  Floats all_d_y(d_y, d_y + lstm.frames * state), d_c(d_last_c, d_last_c + state);
  Floats d_y0(state), piece_d_w(4 * lstm.units * lstm.units);
  std::fill_n(d_w, piece_d_w.size(), 0.0f);
  for (Index i = at.size() - 2; i >= 0; --i) {
    const Index offset = at[i] * state;
    lstm_backward(piece(lstm, at[i], at[i + 1], y, c.data(), zeros),
                  {y + offset, c.data() + offset, gates + 4 * offset}, all_d_y.data() + offset, d_c.data(),
                  {d_x + 4 * offset, piece_d_w.data(), d_y0.data(), d_c0});
    add(piece_d_w, d_w);
    if (i > 0) add(d_y0, all_d_y.data() + offset - state);
    std::copy_n(d_c0, state, d_c.data());
  }
}

}  // namespace returnn_tf
