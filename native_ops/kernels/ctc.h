// Sums and maxima over the alignments of label sequences to frames, with a blank between labels.
#pragma once

#include "kernels/sequences.h"

namespace returnn_tf {

struct Ctc {
  Index frames, classes;        // T, V
  const float* log_probs;       // [B, T, V], not necessarily normalised
  const int32_t* frame_counts;  // [B]
  Sequences targets;
  int32_t blank;
  // Whether a label may last several frames. If not, equal neighbours need no blank between them.
  bool label_loop;
};

// In both functions, alignable [B] tells whether any path has a score above -inf. If not, the other results are 0.

// loss: [B], -log of the sum over all paths. occupancy: [B, T, V], each class's share of that sum; 0 on padding.
void ctc_loss(const Ctc& ctc, float* loss, float* occupancy, bool* alignable);

// path: [B, T], the classes of the best path; 0 on padding. score: [B], its log probability.
void ctc_align(const Ctc& ctc, int32_t* path, float* score, bool* alignable);

}  // namespace returnn_tf
