#include "kernels/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace returnn_tf {
namespace {

std::atomic<const Simd*> chosen_simd;
std::atomic<int> chosen_threads;

const Simd* choose_simd() {
  const char* forced = std::getenv("RETURNN_TF_ISA");
  const auto allowed = [&](const char* name) { return !forced || !*forced || std::strcmp(forced, name) == 0; };
#ifdef __x86_64__
  __builtin_cpu_init();
  if (allowed("avx512") && __builtin_cpu_supports("avx512f")) return &avx512;
  if (allowed("avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return &avx2;
#endif
  return allowed("portable") ? &portable : nullptr;
}

long count_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? std::strtol(value, nullptr, 10) : 0;
}

long usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(getpid(), sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : sysconf(_SC_NPROCESSORS_ONLN);
}

long choose_threads(long host_threads) {
  if (const long forced = count_in("RETURNN_TF_THREADS"); forced > 0) return forced;
  for (const long wanted : {host_threads, count_in("TF_NUM_INTRAOP_THREADS"), count_in("OMP_NUM_THREADS")}) {
    if (wanted > 0) return std::min(wanted, usable_cores());
  }
  return usable_cores();
}

__attribute__((constructor)) void configure_on_loading() { returnn_tf_configure(0); }

}  // namespace

void returnn_tf_configure(int host_threads) {
  chosen_simd = choose_simd();
  chosen_threads = std::clamp<long>(choose_threads(host_threads), 1, kMaxThreads);
}

const Simd& active_simd() {
  if (const Simd* simd = chosen_simd) return *simd;
  throw std::invalid_argument("RETURNN_TF_ISA must be portable, avx2 or avx512, and one that this processor has.");
}

int thread_limit() { return chosen_threads; }

Index cache_size() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes / sizeof(float);
#endif
  return 1 << 17;
}

}  // namespace returnn_tf
