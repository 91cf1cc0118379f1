#include "kernels/cache.h"

#include <stdexcept>
#include <vector>

#include "kernels/machine.h"
#include "kernels/team.h"

namespace returnn_tf {
namespace {

// Calls task(history [T, D], position in [B, K, H]).
template <typename Task>
void for_histories(const Cache& cache, const Task& task) {
  const Index rows = cache.batch * cache.beam, row_size = cache.heads * cache.width;
  const auto is_outside = [&](int32_t place) { return place < 0 || place >= cache.beam; };
  if (cache.steps > cache.room || std::any_of(cache.places, cache.places + rows * cache.steps, is_outside)) {
    throw std::invalid_argument("the places must lie within the store.");
  }
  Team().run_ranges(rows, 8.0 * cache.steps * row_size, [&](Index begin, Index end) {
    std::vector<const float*> history(cache.steps);
    for (Index row = begin; row < end; ++row) {
      for (Index step = 0; step < cache.steps; ++step) {
        const Index source = row - row % cache.beam + cache.places[row * cache.steps + step];
        history[step] = cache.store + (step * rows + source) * row_size;
      }
      for (Index head = 0; head < cache.heads; ++head)
        task(InRows{history.data(), head * cache.width}, row * cache.heads + head);
    }
  });
}

}  // namespace

void cached_energies(const Cache& cache, const float* queries, float* energies) {
  const Simd& simd = active_simd();
  for_histories(cache, [&](InRows keys, Index i) {
    simd.dots(keys, cache.steps, queries + i * cache.width, cache.width, energies + i * cache.steps);
  });
}

void cached_contexts(const Cache& cache, const float* weights, float* contexts) {
  const Simd& simd = active_simd();
  for_histories(cache, [&](InRows values, Index i) {
    simd.weighted_sum(values, cache.steps, weights + i * cache.steps, cache.width, contexts + i * cache.width);
  });
}

}  // namespace returnn_tf
