// Many short jobs in a row, each of which needs the results of the one before, such as the steps of a recurrence.
//
// Handing each to the team would move a dozen cache lines between the cores, one after the other. Here the threads pass
// from phase to phase on their own, and tell each other only how many tasks they have done.
#pragma once

#include <functional>

#include "kernels/team.h"

namespace returnn_tf {

// As the arguments of `Team::run`.
struct Phase {
  Index tasks;
  bool backwards;
};

// Calls task(phase, index) for all tasks of each phase in turn. `work` is that of one phase.
// Given as std::cref, the functions cost no allocation.
void run_phases(Team& team, Index count, double work, const std::function<Phase(Index)>& phase_of,
                const std::function<void(Index, Index)>& task);

}  // namespace returnn_tf
