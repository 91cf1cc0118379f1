// What the kernels may use of this machine: an instruction set and a number of threads.
#pragma once

#include "simd/simd.h"

namespace returnn_tf {

constexpr int kMaxThreads = 256;

// The widest that the processor has, or the one that RETURNN_TF_ISA names. Throws if it lacks that one.
const Simd& active_simd();

// RETURNN_TF_THREADS if that is set. Otherwise the first that is set of the host's count, TF_NUM_INTRAOP_THREADS and
// OMP_NUM_THREADS, but no more than the cores that this process may run on.
int thread_limit();

// The floats that fit one core's second cache level.
Index cache_size();
inline bool stays_cached(Index floats) { return floats <= 3 * cache_size() / 2; }

// Reads the environment again, as on loading. `host_threads` is 0 if the host has no setting.
extern "C" __attribute__((visibility("default"))) void returnn_tf_configure(int host_threads);

}  // namespace returnn_tf
