// energy = v . tanh(key + query), without ever storing the sums.
#pragma once

#include <vector>

#include "kernels/rows.h"

namespace returnn_tf {

struct AdditiveAttention {
  Index rows, width;        // R, F
  std::vector<Index> real;  // the other rows have the energy 0
  InRows keys, queries;     // [R, F]; a row of either may occur many times
  const float* v;           // [F]
};

// energy: [R].
void additive_energies(const AdditiveAttention& attention, float* energy);

// Adds to the gradients, whose rows repeat as those of the values do.
void additive_energy_gradients(const AdditiveAttention& attention, const float* d_energy, OutRows d_keys,
                               OutRows d_queries, float* d_v);

}  // namespace returnn_tf
