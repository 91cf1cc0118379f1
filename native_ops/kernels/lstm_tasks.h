// How the threads share an LSTM's work. No result depends on it.
#pragma once

#include <algorithm>

#include "kernels/matmul.h"
#include "kernels/team.h"

namespace returnn_tf {

constexpr Index kGates = 4;
constexpr Index kGroupRows = 16;   // enough to pay for reading all weights
constexpr double kCellWork = 200;  // one unit's gates, in multiply-adds

// With few rows, reading the weights takes longer than multiplying.
inline double step_work(Index rows, Index units) {
  return (rows + 2.0) * units * kGates * units + kCellWork * rows * units;
}

// The rows and units of one task of a step.
struct Part {
  Index row, rows, unit, units;
  bool backwards;
};

// A part has up to `width` units. Odd steps run backwards, and so begin with the weights that are still in the cache.
template <typename Task>
void for_parts(Team& team, Index rows, Index units, Index width, Index step, const Task& task) {
  const Index groups = row_groups(team, rows, kGroupRows), blocks = ceil_div(units, width);
  const bool backwards = step % 2 != 0;
  const auto part = [&](Index i) {
    const Index row = rows * (i / blocks) / groups, unit = i % blocks * width;
    task(Part{row, rows * (i / blocks + 1) / groups - row, unit, std::min(width, units - unit), backwards});
  };
  team.run(groups * blocks, step_work(rows, units), part, backwards);
}

}  // namespace returnn_tf
