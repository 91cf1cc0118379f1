// The choice of a beam search: scores all pairs of a hypothesis and a label, and finds the best.
#pragma once

#include "kernels/rows.h"

namespace returnn_tf {

// The score of a pair is base + (ended ? after_end : x).
struct Pairs {
  Index batch, places, labels;  // B, K, V
  const float* x;               // [B, K, V]
  bool normalize;               // takes log_softmax(x) instead
  const float* base;            // [B, K]
  const bool* ended;            // [B, K]
  const float* after_end;       // [V]
};

// scores, numbers: [B, count], best first, for a count from 1 to K * V.
// A pair's number is place * V + label, and the lower one wins a tie.
void best_pairs(const Pairs& pairs, Index count, float* scores, int32_t* numbers);

}  // namespace returnn_tf
