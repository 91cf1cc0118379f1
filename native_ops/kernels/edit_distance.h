#pragma once

#include "kernels/sequences.h"

namespace returnn_tf {

// distances: [batch], the fewest insertions, deletions and substitutions that turn each a into its b.
void edit_distance(const Sequences& a, const Sequences& b, int32_t* distances);

}  // namespace returnn_tf
