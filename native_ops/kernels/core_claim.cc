#include "kernels/core_claim.h"

#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace returnn_tf {
namespace {

std::atomic<int> claims[CPU_SETSIZE];

// A forked child has none of the threads that hold them.
[[maybe_unused]] const int claims_handler = pthread_atfork(nullptr, nullptr, [] {
  for (std::atomic<int>& count : claims) count = 0;
});

int current_core() {
  const int core = sched_getcpu();
  return core < CPU_SETSIZE ? core : -1;
}

void move_to_free_core() {
  if (syscall(SYS_gettid) == getpid()) return;  // others read its affinity as that of the process
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t free = allowed;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (claims[core] > 0) CPU_CLR(core, &free);
  }
  if (CPU_COUNT(&free) > 0 && sched_setaffinity(0, sizeof free, &free) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

}  // namespace

void CoreClaim::renew() {
  const int core = current_core();
  if (core < 0 || (core == core_ && claims[core] == 1)) return;
  release();
  if (claims[core] > 0) move_to_free_core();
  if ((core_ = current_core()) >= 0) ++claims[core_];
}

void CoreClaim::release() {
  if (core_ >= 0) --claims[core_];
  core_ = -1;
}

}  // namespace returnn_tf
