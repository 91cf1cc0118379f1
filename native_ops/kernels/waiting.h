// How one thread waits for another.
#pragma once

#include <semaphore.h>

#include <atomic>
#include <chrono>

namespace returnn_tf {

constexpr auto kSpinTime = std::chrono::microseconds(50);  // bridges the gap between two jobs of an op

inline void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Returns false if the condition has not come true in `kSpinTime`.
template <typename Condition>
bool spin_until(const Condition& holds) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!holds()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    relax();
  }
  return true;
}

// Lets one thread wait for a condition: at first by spinning, then asleep.
class Bell {
 public:
  Bell() { sem_init(&semaphore_, 0, 0); }

  template <typename Condition>
  void wait_until(const Condition& holds) {
    while (!spin_until(holds)) {
      asleep_ = true;
      if (!holds()) sem_wait(&semaphore_);
      asleep_ = false;
    }
  }

  void ring() {
    if (asleep_ && asleep_.exchange(false)) sem_post(&semaphore_);
  }

 private:
  std::atomic<bool> asleep_{false};
  sem_t semaphore_;
};

}  // namespace returnn_tf
