#include "kernels/additive_attention.h"

#include "kernels/machine.h"
#include "kernels/team.h"

namespace returnn_tf {

constexpr double kTanhWork = 24;  // in multiply-adds

void additive_energies(const AdditiveAttention& attention, float* energy) {
  const Simd& simd = active_simd();
  std::fill_n(energy, attention.rows, 0.0f);
  Team().run_ranges(attention.real.size(), kTanhWork * attention.width, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      const Index row = attention.real[i];
      energy[row] = simd.additive_energy(attention.keys[row], attention.queries[row], attention.v, attention.width);
    }
  });
}

void additive_energy_gradients(const AdditiveAttention& attention, const float* d_energy, OutRows d_keys,
                               OutRows d_queries, float* d_v) {
  const Simd& simd = active_simd();
  constexpr Index kTaskWidth = 4 * kLine;  // tasks split the features, since rows share their gradients
  const double work = kTanhWork * attention.real.size() * attention.width;
  Team().run(ceil_div(attention.width, kTaskWidth), work, [&](Index task) {
    const Index at = task * kTaskWidth, width = std::min(kTaskWidth, attention.width - at);
    for (const Index row : attention.real) {
      simd.additive_energy_gradient(attention.keys[row] + at, attention.queries[row] + at, attention.v + at,
                                    d_energy[row], width, d_keys[row] + at, d_queries[row] + at, d_v + at);
    }
  });
}

}  // namespace returnn_tf
