#include "kernels/team.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <new>

#include "kernels/machine.h"
#include "kernels/waiting.h"

namespace returnn_tf {
namespace {

constexpr double kWorkPerThread = 1e5;    // less than this is not worth handing over
constexpr double kWorkWorthMoving = 2e6;  // to another core

int fair_share();

int useful_threads(Index count, double work) {
  return std::max(1.0, std::min<double>({work / kWorkPerThread, double(count), kMaxThreads}));
}

}  // namespace

// The tasks, cut into one range for each seat. A thread that has finished its own range helps with the others.
struct Job {
  struct alignas(64) Range {
    std::atomic<Index> taken;
  };

  Job(Index count, int seats, void (*call)(const void*, Index), const void* closure, bool backwards)
      : count(count), seats(seats), call(call), closure(closure), backwards(backwards) {
    for (int seat = 0; seat < seats; ++seat) ranges[seat].taken.store(0, std::memory_order_relaxed);
  }

  // Runs tasks for as long as there are some and `go_on()` agrees.
  template <typename Condition>
  void work(int seat, const Condition& go_on) noexcept {
    for (int i = 0; i < seats; ++i) {
      const int range = (seat + i) % seats;
      const Index begin = count * range / seats, end = count * (range + 1) / seats;
      while (true) {
        if (!go_on()) return;
        const Index taken = ranges[range].taken.fetch_add(1, std::memory_order_relaxed);
        if (taken >= end - begin) break;
        try {
          call(closure, backwards ? end - 1 - taken : begin + taken);
        } catch (...) {
          if (!failed.exchange(true)) failure = std::current_exception();
        }
      }
    }
  }

  const Index count;
  const int seats;
  void (*const call)(const void*, Index);
  const void* const closure;
  const bool backwards;
  int max_threads = 1;
  size_t offers = 0;  // how many of the team's helpers were offered this job
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  Range ranges[kMaxThreads];
};

// A pool thread. Only the team that hired it offers it jobs.
struct alignas(64) Helper {
  enum State { kIdle, kOffered, kWorking };

  bool hire() {
    if (hired || hired.exchange(true)) return false;
    if (!started) started = start();
    if (started) return true;
    hired = false;
    return false;
  }

  void offer(Job& offered_job, int offered_seat) {
    job = &offered_job;
    seat = offered_seat;
    keep_off(sched_getcpu());
    state = kOffered;
    has_offer.ring();
  }

  // Afterwards, the helper no longer touches the job.
  void withdraw() {
    if (change(kOffered, kIdle)) return;
    is_done.wait_until([&] { return state == kIdle; });
  }

  std::atomic<bool> hired{false};

 private:
  bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

  // Linux often wakes a thread on the core of its waker, most of all in a virtual machine, and leaves both there.
  void keep_off(int core) {
    if (core == avoided_core || core < 0 || core >= CPU_SETSIZE) return;
    avoided_core = core;
    cpu_set_t others;
    if (sched_getaffinity(getpid(), sizeof others, &others) != 0) return;
    CPU_CLR(core, &others);
    if (CPU_COUNT(&others) > 0) pthread_setaffinity_np(thread, sizeof others, &others);
  }

  // The thread inherits the floating-point mode of the op that starts it, such as flushing denormals.
  bool start() {
    const auto main = [](void* self) -> void* { static_cast<Helper*>(self)->serve(); };
    if (pthread_create(&thread, nullptr, main, this) != 0) return false;
    pthread_setname_np(thread, "returnn_tf");
    pthread_detach(thread);
    return true;
  }

  [[noreturn]] void serve() {
    while (true) {
      has_offer.wait_until([&] { return state == kOffered; });
      if (!change(kOffered, kWorking)) continue;
      job->work(seat, [&] { return seat < fair_share(); });
      state = kIdle;
      is_done.ring();
    }
  }

  bool started = false;
  pthread_t thread{};
  int avoided_core = -1;
  std::atomic<State> state{kIdle};
  Job* job = nullptr;
  int seat = 0;
  Bell has_offer, is_done;
};

namespace {

struct Pool {
  std::atomic<int> teams{0};
  Helper helpers[kMaxThreads - 1];
} pool;

int fair_share() { return std::max(1, thread_limit() / std::max(1, pool.teams.load(std::memory_order_relaxed))); }

// A forked child has none of the threads, so it starts afresh.
[[maybe_unused]] const int fork_handler = pthread_atfork(nullptr, nullptr, [] { new (&pool) Pool; });

}  // namespace

Team::Team(bool alone) : alone_(alone) {
  if (alone) return;
  helpers_.reserve(kMaxThreads);
  ++pool.teams;
}

Team::~Team() {
  dismiss_down_to(0);
  if (!alone_) --pool.teams;
}

int Team::size() const { return alone_ ? 1 : fair_share(); }

int Team::threads_for(Index count, double work) const { return std::min(useful_threads(count, work), size()); }

void Team::run_erased(Index count, double work, void (*call)(const void*, Index), const void* closure, bool backwards) {
  const int useful = useful_threads(count, work), share = size();
  dismiss_down_to(share - 1);
  if (!alone_ && work >= kWorkWorthMoving) core_.renew();
  Job job(count, std::min(useful, share), call, closure, backwards);
  job.max_threads = useful;
  job.work(0, [&] { return recruit(job), true; });
  for (size_t i = 0; i < job.offers; ++i) helpers_[i]->withdraw();
  if (job.failure) std::rethrow_exception(job.failure);
}

void Team::recruit(Job& job) {
  const size_t wanted = std::min(job.max_threads, size()) - 1;
  for (int i = 0; helpers_.size() < wanted && i < thread_limit() - 1; ++i) {
    if (pool.helpers[i].hire()) helpers_.push_back(&pool.helpers[i]);
  }
  for (; job.offers < std::min(wanted, helpers_.size()); ++job.offers) helpers_[job.offers]->offer(job, job.offers + 1);
}

void Team::dismiss_down_to(size_t count) {
  for (; helpers_.size() > count; helpers_.pop_back()) helpers_.back()->hired = false;
}

}  // namespace returnn_tf
