// Attention over the history of a beam search. The history stays where it was written, and is read by index.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

struct Cache {
  Index room, batch, beam, heads, width, steps;  // R, B, K, H, D, T
  const float* store;                            // [R, B, K, H, D]
  const int32_t* places;                         // [B, K, T]: where in the beam each hypothesis was at each step
};

// queries: [B, K, H, D]. energies: [B, K, H, T].
void cached_energies(const Cache& cache, const float* queries, float* energies);
// weights: [B, K, H, T]. contexts: [B, K, H, D].
void cached_contexts(const Cache& cache, const float* weights, float* contexts);

}  // namespace returnn_tf
