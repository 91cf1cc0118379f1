#include "kernels/lstm_steps.h"

#include <algorithm>

#include "kernels/machine.h"

namespace returnn_tf {
namespace {

constexpr Index kTaskUnits = 32;  // a multiple of every vector size

Index vector_size() { return active_simd().panel_width / 2; }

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

}  // namespace

// With few rows, reading the weights takes longer than multiplying.
double step_work(Index rows, Index units) { return (rows + 2.0) * units * kGates * units + kCellWork * rows * units; }

Index packed_recurrent_size(Index units) { return kGates * units * round_up(units, vector_size()); }

void pack_recurrent_weights(Team& team, Index n, const float* w, float* packed) {
  team.run(ceil_div(n, kTaskUnits), kCopyWork * kGates * n * n, [&](Index task) {
    const Index unit = task * kTaskUnits;
    active_simd().cut_into_gate_panels(w + unit, n, std::min(kTaskUnits, n - unit), packed + unit * kGates * n);
  });
}

void advance(Team& team, const Schedule& schedule, Index step, Index n, const float* packed, const Frames& frames) {
  const Simd& simd = active_simd();
  for_parts(team, schedule.rows(step), n, team.size() == 1 ? std::max(n, kTaskUnits) : kTaskUnits, step,
            [&](Part part) {
              const Index at = schedule.begin(step) + part.row, unit = part.unit;
              const Cells cells = {part.rows,
                                   part.units,
                                   n,
                                   frames.terms.from(at, unit),
                                   frames.previous_c.from(at, unit),
                                   frames.gates.from(at, unit),
                                   frames.c.from(at, unit),
                                   frames.y.from(at, unit)};
              if (!packed) return simd.lstm_cells(cells);
              simd.lstm_advance(cells, {n, frames.previous_y.from(at, 0), packed + unit * kGates * n, part.backwards});
            });
}

TransposedWeights::TransposedWeights(Team& team, const Lstm& lstm, Index steps)
    : rows_(lstm.w, kGates * lstm.units, lstm.units),
      factor_{rows_.all(), kGates * lstm.units, lstm.units, true},
      packed_(steps > 1 ? packed_size(active_simd(), factor_) : 0) {
  if (steps <= 1) return;
  pack_whole(team, active_simd(), factor_, packed_.get());
  factor_.packed = packed_.get();
}

void retreat(Team& team, const Schedule& schedule, Index step, const Factor& w, const GradientFrames& frames) {
  const Index n = w.columns;
  const Simd& simd = active_simd();
  for_parts(team, schedule.rows(step), n, 2 * simd.panel_width, step, [&](Part part) {
    const Index at = schedule.begin(step) + part.row, unit = part.unit;
    const Index continued = std::clamp<Index>(schedule.rows(step + 1) - part.row, 0, part.rows);
    const OutRows d_state_y = frames.d_state_y.from(part.row, unit);
    const CellGradients cells = {part.rows,
                                 part.units,
                                 n,
                                 frames.previous_c.from(at, unit),
                                 frames.gates.from(at, unit),
                                 frames.c.from(at, unit),
                                 frames.d_y.from(at, unit),
                                 d_state_y,
                                 frames.d_state_c.from(part.row, unit),
                                 frames.d_gates.from(at, unit)};
    if (continued == 0) return simd.lstm_cell_gradients(cells);
    const InRows later = frames.d_gates.from(schedule.begin(step + 1) + part.row, 0);
    simd.lstm_retreat(cells, {continued, w.depth, part.units, later, packed_panels(simd, w, 0, unit), {}, d_state_y},
                      part.backwards);
  });
  if (step == 0) multiply(team, schedule.rows(0), frames.d_gates, w, {}, frames.d_state_y);
}

}  // namespace returnn_tf
