// Threads that take whole sequences of an LSTM's batch, and so need not wait for each other after every step.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "kernels/lstm_steps.h"
#include "kernels/machine.h"

namespace returnn_tf {

// A `Pass` is made of the schedule of some sequences and `arguments`. Each proceed(team) does a little of its work,
// until is_done(). `whole` is the schedule of all sequences.
template <typename Pass, typename... Arguments>
void run_in_groups(Team& team, const Lstm& lstm, const Schedule& whole, const Arguments&... arguments) {
  const Index mean_rows = whole.frames.size() / std::max<Index>(whole.steps(), 1), threads = team.size();
  const Index least_rows = stays_cached(kGates * lstm.units * lstm.units) ? kGroupRows / 2 : kGroupRows;
  const Index groups = mean_rows >= threads * least_rows ? threads : 1;
  struct alignas(64) Group {
    std::optional<Pass> pass;
  };
  std::vector<Group> all(groups);
  std::atomic<Index> unfinished{groups};
  team.run(groups, step_work(whole.frames.size(), lstm.units), [&](Index group) {
    Pass& pass = all[group].pass.emplace(groups == 1 ? whole : Schedule(lstm, group, groups), arguments...);
    Team alone(true);
    while (!pass.is_done() && unfinished > 1) pass.proceed(alone);
    if (pass.is_done()) --unfinished;
  });
  // All threads help with the last group. Its own may have started late, or share its core.
  for (Group& group : all) {
    while (!group.pass->is_done()) group.pass->proceed(team);
  }
}

}  // namespace returnn_tf
