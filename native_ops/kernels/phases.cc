#include "kernels/phases.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/waiting.h"

namespace returnn_tf {
namespace {

constexpr Index kMostPhases = 64;  // of one job: only its start looks for helpers

// Phases that a fixed number of threads go through. Each has a seat with a range of every phase's tasks, and then helps
// with the other ranges, so that none waits for a thread that has not shown up.
class Relay {
 public:
  Relay(Index first, Index end, int seats, const std::function<Phase(Index)>& phase_of,
        const std::function<void(Index, Index)>& task)
      : first_(first), end_(end), phase_of_(phase_of), task_(task), seats_(seats) {}

  // Returns the first phase that is not done. That is `end`, unless a thread had to wait long or the team has changed.
  Index run(Team& team, double work) {
    const int size = team.size();
    team.run(seats_.size(), work, [&](Index seat) { take_part(seat, [&] { return team.size() == size; }); });
    Index reached = first_;
    for (const Seat& seat : seats_) reached = std::max(reached, seat.reached);
    return reached;
  }

 private:
  // The two counters run on through the phases. Each has its own line, as others look at `done` much more often.
  struct Seat {
    alignas(64) std::atomic<Index> next{0};  // task of its range, counted from the start of the first phase
    alignas(64) std::atomic<Index> done{0};  // by its thread
    Index reached = 0;
  };

  // A thread leaves a phase only when all its tasks are taken, so no phase stays half done.
  template <typename Condition>
  void take_part(Index seat, const Condition& may_go_on) {
    const Index seats = seats_.size();
    Index index = first_, before = 0, done = 0;
    do {
      const Phase phase = phase_of_(index);
      const Index after = before + phase.tasks;
      for (Index i = 0; i == 0 || (i < seats && all_done() < after); ++i) {
        done += work_on((seat + i) % seats, index, phase, before);
        seats_[seat].done.store(done, std::memory_order_release);
      }
      ++index, before = after;
      if (index < end_ && !(may_go_on() && spin_until([&] { return all_done() >= after; }))) stopped_ = true;
    } while (index < end_ && !stopped_);
    seats_[seat].reached = index;
  }

  // Returns how many tasks of the seat's range it has got. The phases before have had `before` tasks.
  Index work_on(Index seat, Index index, Phase phase, Index before) {
    const Index seats = seats_.size(), begin = phase.tasks * seat / seats, end = phase.tasks * (seat + 1) / seats;
    std::atomic<Index>& next = seats_[seat].next;
    for (Index count = 0;;) {
      Index seen = next.load(std::memory_order_relaxed);
      const Index taken = std::max<Index>(seen - before, 0);
      if (taken >= end - begin) return count;
      if (!next.compare_exchange_weak(seen, before + taken + 1, std::memory_order_relaxed)) continue;
      task_(index, phase.backwards ? end - 1 - taken : begin + taken);
      ++count;
    }
  }

  Index all_done() const {
    Index sum = 0;
    for (const Seat& seat : seats_) sum += seat.done.load(std::memory_order_acquire);
    return sum;
  }

  const Index first_, end_;
  const std::function<Phase(Index)>& phase_of_;
  const std::function<void(Index, Index)>& task_;
  std::vector<Seat> seats_;
  std::atomic<bool> stopped_{false};
};

}  // namespace

void run_phases(Team& team, Index count, double work, const std::function<Phase(Index)>& phase_of,
                const std::function<void(Index, Index)>& task) {
  for (Index index = 0; index < count;) {
    const Phase phase = phase_of(index);
    const int threads = team.threads_for(phase.tasks, work);
    if (threads > 1 && index + 1 < count) {
      index = Relay(index, std::min(count, index + kMostPhases), threads, phase_of, task).run(team, work);
    } else {
      team.run(phase.tasks, work, [&](Index i) { task(index, i); }, phase.backwards);
      ++index;
    }
  }
}

}  // namespace returnn_tf
